#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "link/encryption/cipher.hpp"
#include "link/packet.hpp"
#include "wire/sealed.hpp"

namespace verbline::encryption {

// A key of the file. Packets are never sealed with it directly.
struct MasterKey {
  explicit MasterKey(const Secret& given);

  Secret secret;
  // 24 bits that name it on the wire, and say nothing of the secret.
  std::uint32_t id;
};

// The key of one stretch of one session. A stretch is short enough for GCM's bounds to hold.
class TrafficKey {
 public:
  static constexpr unsigned stretch_bits = 24;

  TrafficKey() = default;
  TrafficKey(const MasterKey& master, const wire::SealedHeader& header, Cipher::Use use);

  // For a header of its session.
  bool covers(const wire::SealedHeader& header) const {
    return cipher_ && header.key_id == master_id_ && header.counter >> stretch_bits == stretch_;
  }

  // These authenticate the header's bytes and both addresses. See Cipher for the rest.
  [[nodiscard]] bool seal(const Route& route, const std::uint8_t* header, std::uint64_t counter,
                          MutableBytes text);
  [[nodiscard]] bool open(const InPacket& packet, std::uint64_t counter, std::uint8_t* to);

 private:
  Cipher cipher_;
  std::uint32_t master_id_ = 0;
  std::uint64_t stretch_ = 0;
};

// The keys of a file, which it follows as the file changes.
class KeyRing {
 public:
  // Throws Failure.
  KeyRing(std::string path, Instant now);

  const std::string& path() const { return path_; }
  const MasterKey& sealing() const { return keys_.front(); }
  const MasterKey* find(std::uint32_t id) const;

  Instant deadline() const { return next_look_; }
  // Looks at the file. True if the keys have changed. A bad file is reported and changes nothing.
  bool refresh(Instant now);

 private:
  void adopt(const std::vector<Secret>& secrets);

  std::string path_;
  std::vector<MasterKey> keys_;
  // What the last look found: nothing, if it failed.
  std::vector<Secret> seen_;
  unsigned failures_ = 0;
  Instant next_look_;
};

}  // namespace verbline::encryption
