// Moves scattered blocks from one paged cache into scattered slots of another, as inference servers
// hand over attention caches: one batch of WRITEs, one completion, and one notice to the receiver.
#include <algorithm>
#include <numeric>
#include <random>

#include "example.hpp"

namespace {

struct Block {
  std::array<std::uint32_t, 4096> words;
};

constexpr std::size_t cache_blocks = 1024;
constexpr std::uint32_t moved_blocks = 256;

struct Offer {
  verbline::RemoteSpan<Block> cache;
  verbline::RemoteSpan<std::uint32_t> free_slots;
};

// The first `slots.size()` places of a cache that has been in use for a while.
void pick_slots(std::span<std::uint32_t> slots, unsigned seed) {
  std::vector<std::uint32_t> all(cache_blocks);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::shuffle(all, std::minstd_rand(seed));
  std::copy_n(all.begin(), slots.size(), slots.begin());
}

Block content_of(std::uint32_t position) {
  Block block{};
  std::iota(block.words.begin(), block.words.end(), position << 16);
  return block;
}

void receive_blocks(const example::Setup& setup, verbline::Listener& listener) {
  const verbline::Region<Block> cache(setup.device, cache_blocks, verbline::Access::remote_write);
  const verbline::Region<std::uint32_t> slots(setup.device, moved_blocks,
                                              verbline::Access::remote_read);
  pick_slots(slots, 1);
  verbline::QueuePair qp(setup.device);
  qp.post(verbline::Receive{}).or_throw();
  listener.next().accept(qp, Offer{cache.remote(), slots.remote()});

  // Writes land in order, so the notice on the last one covers them all.
  example::require(qp.receives().wait().or_throw().immediate() == moved_blocks,
                   "blocks are missing");
  for (std::uint32_t i = 0; i < moved_blocks; ++i) {
    example::require(cache[slots[i]].words == content_of(i).words, "a block is wrong");
  }
  std::printf("all %u blocks are in their slots\n", moved_blocks);
  example::await_hang_up(qp);
}

void send_blocks(const example::Setup& setup) {
  const verbline::Region<Block> cache(setup.device, cache_blocks);
  std::vector<std::uint32_t> ours(moved_blocks);
  pick_slots(ours, 2);
  for (std::uint32_t i = 0; i < moved_blocks; ++i) cache[ours[i]] = content_of(i);

  const verbline::Region<std::uint32_t> theirs(setup.device, moved_blocks);
  verbline::QueuePair qp(setup.device, {.send_depth = moved_blocks});
  const auto offer = qp.connect(setup.host, setup.port).as<Offer>();
  example::complete(qp, verbline::Read{.from = offer.free_slots, .into = theirs});

  std::vector<verbline::Work> batch;
  for (std::uint32_t i = 0; i < moved_blocks; ++i) {
    verbline::Write write{.from = cache.subspan(ours[i], 1),
                          .to = offer.cache.subspan(theirs[i], 1),
                          .flags = verbline::Flags::unsignaled};
    if (i + 1 == moved_blocks) {
      write.immediate = moved_blocks;
      write.flags = verbline::Flags::none;
    }
    batch.emplace_back(write);
  }
  const double seconds = example::seconds_taken([&] {
    qp.post(batch).or_throw();
    qp.sends().wait().or_throw();
  });
  std::printf("moved %u blocks of %zu KiB in %.1f ms\n", moved_blocks, sizeof(Block) / 1024,
              seconds * 1e3);
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, receive_blocks, send_blocks); }
