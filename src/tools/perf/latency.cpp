// A latency test has one message in flight. In a ping-pong the last byte of each message is its
// marker, which shows that it has landed and says which pattern the rest has.
#include <algorithm>
#include <cerrno>

#include "base/clock.hpp"
#include "tools/perf/pattern.hpp"
#include "tools/perf/progress.hpp"
#include "tools/perf/rig.hpp"

namespace verbline::tools::perf {
namespace {

// Not timed: they wake the threads, fill the caches and let the ends agree on a mode.
constexpr std::uint64_t warm_up_exchanges = 16;
// On UC and UD an exchange is lost after this long, and so many in a row mean a dead path.
constexpr Duration answer_wait = 100ms;
constexpr unsigned most_lost_in_a_row = 50;
// How long a wait runs before it spends a system call on the control channel.
constexpr Duration look_interval = 5ms;

class LatencyRun {
 public:
  LatencyRun(const End& end, Rig& rig)
      : end_(end),
        plan_(end.plan),
        rig_(rig),
        ping_pong_(plan_.test.verb == Verb::write || plan_.test.verb == Verb::send) {
    if (plan_.test.verb == Verb::read && !end.is_client) Pattern(0, 0).fill(rig.source(0, 0));
    end.control.exchange(true);
  }

  Tally run_client() {
    ProgressLine progress(plan_, rig_.size(), true);
    for (std::uint64_t i = 0; i < warm_up_exchanges; ++i) exchange();
    tally_ = {};
    const Instant start = clock_now();
    Instant now = start;
    while (!interrupted() && (plan_.iterations != 0 ? tally_.sent < plan_.iterations
                                                    : now < start + plan_.duration)) {
      now = exchange();
      progress.update(now, tally_.sent);
    }
    tally_.seconds = seconds_in(now - start);
    end_.control.tell(message_);
    return tally_;
  }

  Tally run_server() {
    std::byte answered{};
    while (ping_pong_ && await([&] { return latest_marker() != answered; }, never)) {
      answered = latest_marker();
      if (plan_.verify) check(answered);
      prepare(answered);
      post();
    }
    while (!client_total_) look_around(100ms);
    if (plan_.verify && plan_.test.verb == Verb::atomic) {
      check_value("the counter", word_in(rig_.source(0, 0)), *client_total_);
    }
    return tally_;
  }

 private:
  // Returns when it ended.
  Instant exchange() {
    const auto marker = static_cast<std::byte>(message_ % 255 + 1);
    prepare(marker);
    const Instant start = clock_now();
    post();
    const bool answered = !ping_pong_ || await([&] { return latest_marker() == marker; },
                                               plan_.reliable() ? never : start + answer_wait);
    const Instant now = clock_now();
    ++tally_.sent;
    if (answered) {
      tally_.latency.add((now - start).count() / (ping_pong_ ? 2 : 1));
      if (plan_.verify) check(marker);
      lost_in_a_row_ = 0;
      return now;
    }
    ++tally_.unanswered;
    if (++lost_in_a_row_ == most_lost_in_a_row) Status(Status::unreachable).or_throw();
    return now;
  }

  void prepare(std::byte marker) {
    if (!ping_pong_) {
      if (plan_.verify) std::ranges::fill(rig_.sink(0, 0), ~std::byte{});
      return;
    }
    const Span<std::byte> source = rig_.source(0, message_);
    if (plan_.verify) Pattern(0, static_cast<std::uint32_t>(marker)).fill(source);
    source[source.size() - 1] = marker;
  }

  // Like perftest, waits for the completion before it looks for the answer.
  void post() {
    rig_.queue_pair(0).post(rig_.work(0, message_++, Flags::none)).or_throw();
    sending_ = true;
    if (spent_receive_) rig_.offer(0, *std::exchange(spent_receive_, std::nullopt));
    await([&] { return !sending_; }, never);
  }

  void check(std::byte marker) {
    const Span<std::byte> sink = rig_.sink(0, latest_slot_);
    if (ping_pong_) {
      Pattern(0, static_cast<std::uint32_t>(marker)).check(sink.first(sink.size() - 1));
    } else if (plan_.test.verb == Verb::read) {
      Pattern(0, 0).check(sink);
    } else {
      check_value("an atomic's result", word_in(sink), message_ - 1);
    }
    tally_.verified_bytes += sink.size();
  }

  std::byte latest_marker() const {
    if (plan_.test.verb == Verb::send) return received_marker_;
    return std::byte{__atomic_load_n(watched_byte_, __ATOMIC_ACQUIRE)};
  }

  // False at the deadline, or when the client has finished.
  template <typename Condition>
  bool await(Condition&& holds, Instant deadline) {
    Instant next_look = never;
    for (unsigned spins = 1; !holds(); ++spins) {
      // A written message is seen by watching memory, with no help from any verb.
      if (sending_ || rig_.takes_receives()) reap();
      if (!plan_.events && spins % 256 != 0) continue;
      const Instant now = clock_now();
      if (next_look == never) next_look = now + look_interval;
      if (now < next_look) continue;
      next_look = now + look_interval;
      look_around(0s);
      if (client_total_ || now >= deadline) return false;
    }
    if (!end_.is_client) stop_if_interrupted(false);
    return true;
  }

  void reap() {
    Completion completion;
    if (rig_.completions().wait({&completion, 1}, plan_.events ? look_interval : 0s).empty())
      return;
    const Rig::Event event = Rig::decode(completion);
    if (!event.is_arrival) {
      sending_ = false;
      return;
    }
    if (spent_receive_) rig_.offer(0, *spent_receive_);
    spent_receive_ = latest_slot_ = event.message;
    received_marker_ = rig_.sink(0, latest_slot_)[rig_.size() - 1];
  }

  void look_around(Duration timeout) {
    stop_if_interrupted(end_.is_client);
    if (!client_total_) client_total_ = end_.control.poll<std::uint64_t>(timeout);
  }

  const End& end_;
  const Plan& plan_;
  Rig& rig_;
  const bool ping_pong_;
  const std::uint8_t* const watched_byte_ =
      reinterpret_cast<const std::uint8_t*>(rig_.sink(0, 0).end() - 1);
  std::uint64_t message_ = 0;
  bool sending_ = false;
  std::uint64_t latest_slot_ = 0;
  std::byte received_marker_{};
  // Posted again off the timed path, and only once its bytes have been checked.
  std::optional<std::uint64_t> spent_receive_;
  unsigned lost_in_a_row_ = 0;
  // How many messages the client sent, once it has finished.
  std::optional<std::uint64_t> client_total_;
  Tally tally_;
};

}  // namespace

Tally measure_latency(const End& end, Rig& rig) {
  LatencyRun run(end, rig);
  return end.is_client ? run.run_client() : run.run_server();
}

}  // namespace verbline::tools::perf
