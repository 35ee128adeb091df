// Sums a vector over a ring of ranks, as training jobs sum gradients: once with messages that each
// rank adds up itself, and once with Writes that the device adds as they arrive. Each rank is a
// thread here, and the ring is wired by exchanging endpoints, as a launcher would do between hosts.
//   all_reduce [RANKS [ROUNDS]]
#include <algorithm>

#include "example.hpp"

namespace {

constexpr std::size_t chunk_floats = 1 << 16;

struct Rank {
  Rank(const verbline::Device& device, std::size_t ranks)
      : values(device, ranks * chunk_floats, verbline::Access::remote_write),
        sums(device, std::span<float>(values), verbline::Access::remote_write),
        arrived(device, chunk_floats),
        left(device),
        right(device) {
    if (device.is_soft()) verbline::reduce_on_write(sums, verbline::Reduction::sum);
  }

  verbline::Region<float> values;
  // The same memory under another key, through which a Write adds instead of replacing.
  verbline::Region<float> sums;
  verbline::Region<float> arrived;
  verbline::QueuePair left;
  verbline::QueuePair right;
  verbline::RemoteSpan<float> right_values;
  verbline::RemoteSpan<float> right_sums;
};

// Chunks travel round the ring twice: once to be summed, and once to be copied to everyone.
struct Step {
  bool summing;
  // Where the two chunks start.
  std::size_t outgoing;
  std::size_t incoming;
};

void plain(Rank& self, const Step& step) {
  const auto next = self.values.subspan(step.incoming, chunk_floats);
  self.left.post(verbline::Receive{.into = step.summing ? self.arrived.first(chunk_floats) : next})
      .or_throw();
  example::complete(self.right,
                    verbline::Send{.from = self.values.subspan(step.outgoing, chunk_floats)});
  self.left.receives().wait().or_throw();
  if (!step.summing) return;
  // In blocks, which the compiler turns into vector instructions.
  for (std::size_t i = 0; i < chunk_floats; i += 8) {
    std::array<float, 8> block;
    for (std::size_t j = 0; j < block.size(); ++j) block[j] = next[i + j] + self.arrived[i + j];
    std::ranges::copy(block, &next[i]);
  }
}

void reduce_on_write(Rank& self, const Step& step) {
  const auto target = step.summing ? self.right_sums : self.right_values;
  self.left.post(verbline::Receive{}).or_throw();
  example::complete(self.right,
                    verbline::Write{.from = self.values.subspan(step.outgoing, chunk_floats),
                                    .to = target.subspan(step.outgoing),
                                    .immediate = 0});
  self.left.receives().wait().or_throw();
}

struct Form {
  const char* name;
  void (*take)(Rank&, const Step&);
  std::vector<double> seconds{};
};

void all_reduce(const Form& form, Rank& self, std::size_t rank, std::size_t ranks) {
  const auto start_of = [&](std::size_t steps_back) {
    return (rank + 2 * ranks - steps_back) % ranks * chunk_floats;
  };
  for (std::size_t step = 0; step < 2 * (ranks - 1); ++step) {
    form.take(self, {step < ranks - 1, start_of(step), start_of(step + 1)});
  }
}

void time_once(Form& form, std::vector<Rank>& ring) {
  const std::size_t ranks = ring.size();
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const auto& values = ring[rank].values;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(rank + i % 1000);
  }
  form.seconds.push_back(example::seconds_taken([&] {
    std::vector<std::jthread> threads(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      threads[rank] =
          std::jthread(example::or_exit, [&, rank] { all_reduce(form, ring[rank], rank, ranks); });
    }
  }));
  for (const Rank& rank : ring) {
    for (std::size_t i = 0; i < rank.values.size(); ++i) {
      const std::size_t sum = ranks * (ranks - 1) / 2 + ranks * (i % 1000);
      if (rank.values[i] != static_cast<float>(sum)) throw std::runtime_error("a sum is wrong");
    }
  }
}

void run(std::size_t ranks, std::size_t rounds) {
  example::require(ranks >= 2 && ranks <= 32, "a ring has 2 to 32 ranks");
  example::require(rounds >= 1, "give at least one round");
  const auto device = verbline::Device::open({.toward = "127.0.0.1"});
  std::vector<Rank> ring;
  ring.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) ring.emplace_back(device, ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    Rank& next = ring[(rank + 1) % ranks];
    ring[rank].right.connect(next.left.endpoint());
    next.left.connect(ring[rank].right.endpoint());
    ring[rank].right_values = next.values.remote();
    ring[rank].right_sums = next.sums.remote();
  }

  std::vector<Form> forms{{"plain", plain}};
  if (device.is_soft()) forms.push_back({"reduce-on-write", reduce_on_write});
  for (std::size_t round = 0; round < rounds; ++round) {
    for (Form& form : forms) time_once(form, ring);
  }
  for (Form& form : forms) {
    std::ranges::sort(form.seconds);
    std::printf("%-15s %zu ranks summed %zu floats in %.2f ms, all sums right\n", form.name, ranks,
                ranks * chunk_floats, form.seconds[rounds / 2] * 1e3);
  }
}

}  // namespace

int main(int argc, char** argv) {
  example::or_exit([&] {
    run(argc > 1 ? example::number(argv[1]) : 4, argc > 2 ? example::number(argv[2]) : 3);
  });
}
