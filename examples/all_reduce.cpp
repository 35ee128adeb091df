// Sums a vector over a ring of ranks, as training jobs sum gradients. Each rank is a thread here,
// and the ring is wired by exchanging endpoints, as a job launcher would do between hosts.
//   all_reduce [RANKS]
#include "example.hpp"

namespace {

constexpr std::size_t chunk_floats = 1 << 16;

struct Rank {
  Rank(const verbline::Device& device, std::size_t ranks)
      : values(device, ranks * chunk_floats),
        arrived(device, chunk_floats),
        left(device),
        right(device) {}

  verbline::Region<float> values;
  verbline::Region<float> arrived;
  verbline::QueuePair left;
  verbline::QueuePair right;
};

// Chunks travel round the ring twice: once to be summed, and once to be copied to everyone.
void all_reduce(Rank& self, std::size_t rank, std::size_t ranks) {
  const auto chunk = [&](std::size_t steps_back) {
    return self.values.subspan((rank + 2 * ranks - steps_back) % ranks * chunk_floats,
                               chunk_floats);
  };
  for (std::size_t step = 0; step < 2 * (ranks - 1); ++step) {
    const bool summing = step < ranks - 1;
    const auto next = chunk(step + 1);
    self.left.post(verbline::Receive{.into = summing ? self.arrived.first(chunk_floats) : next})
        .or_throw();
    example::complete(self.right, verbline::Send{.from = chunk(step)});
    self.left.receives().wait().or_throw();
    for (std::size_t i = 0; summing && i < chunk_floats; ++i) next[i] += self.arrived[i];
  }
}

void run(std::size_t ranks) {
  example::require(ranks >= 2 && ranks <= 32, "a ring has 2 to 32 ranks");
  const auto device = verbline::Device::open({.toward = "127.0.0.1"});
  std::vector<Rank> ring;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const auto& values = ring.emplace_back(device, ranks).values;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(rank + i % 1000);
  }
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    Rank& next = ring[(rank + 1) % ranks];
    ring[rank].right.connect(next.left.endpoint());
    next.left.connect(ring[rank].right.endpoint());
  }

  const double seconds = example::seconds_taken([&] {
    std::vector<std::jthread> threads(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      threads[rank] =
          std::jthread(example::or_exit, [&, rank] { all_reduce(ring[rank], rank, ranks); });
    }
  });

  for (const Rank& rank : ring) {
    for (std::size_t i = 0; i < rank.values.size(); ++i) {
      const std::size_t sum = ranks * (ranks - 1) / 2 + ranks * (i % 1000);
      if (rank.values[i] != static_cast<float>(sum)) throw std::runtime_error("a sum is wrong");
    }
  }
  std::printf("%zu ranks summed %zu floats in %.1f ms, all sums right\n", ranks,
              ranks * chunk_floats, seconds * 1e3);
}

}  // namespace

int main(int argc, char** argv) {
  example::or_exit([&] { run(argc > 1 ? example::number(argv[1]) : 4); });
}
