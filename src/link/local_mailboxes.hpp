#pragma once

#include <cerrno>
#include <cstdint>
#include <unordered_set>

#include "base/failure.hpp"
#include "link/link.hpp"

namespace verbline {

inline constexpr unsigned qpn_block_count = 254;

// The mailboxes and blocks of queue pair numbers of a link that only one process uses.
class LocalMailboxes {
 public:
  bool claim(Mailbox mailbox) { return claimed_.insert(mailbox).second; }
  void release(Mailbox mailbox) { claimed_.erase(mailbox); }

  // Takes the first free block from a starting point that `random` picks.
  std::uint8_t claim_qpn_block(std::uint64_t random = 0) {
    for (unsigned i = 0; i < qpn_block_count; ++i) {
      const Mailbox block = 1 + (random % qpn_block_count + i) % qpn_block_count;
      if (claim(block)) return static_cast<std::uint8_t>(block);
    }
    throw Failure(ENOMEM, "all queue pair numbers are in use; destroy some queue pairs");
  }

 private:
  std::unordered_set<Mailbox> claimed_;
};

}  // namespace verbline
