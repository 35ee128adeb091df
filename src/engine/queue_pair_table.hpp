#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/id_table.hpp"
#include "link/link.hpp"
#include "transport/queue_pair.hpp"

namespace verbline {

// Queue pairs by number: a block that the link has reserved for this process, and 16 random bits.
class QueuePairTable {
 public:
  explicit QueuePairTable(Link& link) : link_(link) {}

  // These two throw Failure.
  QueuePair& create(Environment& environment, const QueuePairConfig& config);
  std::uint8_t home_block();
  void destroy(QueuePair& queue_pair);

  bool owns_block(std::uint8_t block) const { return blocks_[block] != nullptr; }
  QueuePair* find(std::uint32_t qpn) const {
    const auto& block = blocks_[qpn >> 16 & 0xff];
    return block ? block->find(qpn & 0xffff) : nullptr;
  }

  template <typename Visitor>
  void for_each(Visitor&& visit) const {
    for (const std::uint8_t block : claimed_) blocks_[block]->for_each(visit);
  }

 private:
  using Block = IdTable<QueuePair, 16>;

  std::uint8_t claim_block();

  Link& link_;
  std::vector<std::uint8_t> claimed_;
  std::array<std::unique_ptr<Block>, 256> blocks_;
};

}  // namespace verbline
