#include "engine/queue_pair_table.hpp"

#include <algorithm>

namespace verbline {

QueuePair& QueuePairTable::create(Environment& environment, const QueuePairConfig& config) {
  const auto with_room = std::ranges::find_if(
      claimed_, [this](std::uint8_t block) { return !blocks_[block]->full(); });
  const std::uint8_t block = with_room != claimed_.end() ? *with_room : claim_block();
  return blocks_[block]->insert(environment.entropy, [&](std::uint32_t id) {
    return std::make_unique<QueuePair>(environment, config, std::uint32_t{block} << 16 | id);
  });
}

void QueuePairTable::destroy(QueuePair& queue_pair) {
  blocks_[queue_pair.qpn() >> 16]->erase(queue_pair.qpn() & 0xffff);
}

std::uint8_t QueuePairTable::home_block() {
  return claimed_.empty() ? claim_block() : claimed_.front();
}

std::uint8_t QueuePairTable::claim_block() {
  // Memory first, since a block is never given back.
  auto table = std::make_unique<Block>();
  claimed_.reserve(claimed_.size() + 1);
  const std::uint8_t block = link_.claim_qpn_block();
  blocks_[block] = std::move(table);
  claimed_.push_back(block);
  return block;
}

}  // namespace verbline
