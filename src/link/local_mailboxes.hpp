#pragma once

#include <cerrno>
#include <cstdint>
#include <unordered_set>

#include "base/failure.hpp"
#include "link/link.hpp"

namespace verbline {

inline constexpr unsigned qpn_block_count = 254;

// Claims the first free block from a starting point that `random` picks.
template <typename Mailboxes>
std::uint8_t claim_free_block(Mailboxes& mailboxes, std::uint64_t random) {
  for (unsigned i = 0; i < qpn_block_count; ++i) {
    const Mailbox block = 1 + (random % qpn_block_count + i) % qpn_block_count;
    if (mailboxes.claim(block)) return static_cast<std::uint8_t>(block);
  }
  throw Failure(ENOMEM,
                "all {} blocks of queue pair numbers are in use; end a process that holds one, or "
                "use another network namespace",
                qpn_block_count);
}

// The mailboxes and blocks of queue pair numbers of a link that only one process uses.
class LocalMailboxes {
 public:
  bool claim(Mailbox mailbox) { return claimed_.insert(mailbox).second; }
  void release(Mailbox mailbox) { claimed_.erase(mailbox); }
  std::uint8_t claim_qpn_block(std::uint64_t random = 0) { return claim_free_block(*this, random); }

 private:
  std::unordered_set<Mailbox> claimed_;
};

}  // namespace verbline
