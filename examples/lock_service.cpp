// A fair lock made of remote atomics. Four workers use it to guard a plain read-modify-write of a
// counter. The server only lends its memory.
#include "example.hpp"

namespace {

using Words = verbline::RemoteSpan<std::uint64_t>;
enum Word : std::size_t { next_ticket, now_serving, counter, word_count };

constexpr std::size_t workers = 4;
constexpr std::size_t rounds = 100;

void serve(const example::Setup& setup, verbline::Listener& listener) {
  using enum verbline::Access;
  const verbline::Region<std::uint64_t> words(setup.device, word_count,
                                              remote_read | remote_write | remote_atomic);
  std::vector<verbline::QueuePair> qps;
  while (qps.size() < workers)
    listener.next().accept(qps.emplace_back(setup.device), words.remote());
  for (auto& qp : qps) example::await_hang_up(qp);

  example::require(words[counter] == workers * rounds, "an update was lost");
  std::printf("%zu workers counted to %zu under the lock\n", workers, workers * rounds);
}

void work(const example::Setup& setup) {
  const verbline::Region<std::uint64_t> local(setup.device, 1);
  verbline::QueuePair qp(setup.device);
  const auto words = qp.connect(setup.host, setup.port).as<Words>();
  const auto word = [&](Word which) { return words.subspan(which, 1); };
  const auto fetch_add = [&](Word which, std::uint64_t amount) {
    example::complete(qp, verbline::FetchAdd{.at = word(which), .add = amount, .before = local});
    return local[0];
  };

  for (std::size_t round = 0; round < rounds; ++round) {
    const std::uint64_t ticket = fetch_add(next_ticket, 1);
    while (fetch_add(now_serving, 0) != ticket) std::this_thread::yield();

    example::complete(qp, verbline::Read{.from = word(counter), .into = local});
    ++local[0];
    example::complete(qp, verbline::Write{.from = local, .to = word(counter)});

    example::complete(
        qp,
        verbline::CompareSwap{
            .at = word(now_serving), .expected = ticket, .desired = ticket + 1, .before = local});
    example::require(local[0] == ticket, "two workers held the lock at once");
  }
}

void start_workers(const example::Setup& setup) {
  std::vector<std::jthread> threads;
  while (threads.size() < workers) {
    threads.emplace_back([&] { example::or_exit([&] { work(setup); }); });
  }
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, serve, start_workers); }
