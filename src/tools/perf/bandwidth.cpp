// A bandwidth test is one round, or with --verify a round for each filling of the slots.
#include <algorithm>
#include <array>

#include "base/clock.hpp"
#include "tools/perf/pattern.hpp"
#include "tools/perf/progress.hpp"
#include "tools/perf/rig.hpp"

namespace verbline::tools::perf {
namespace {

// On UC and UD, what has not come after this much silence is lost.
constexpr Duration straggler_wait = 50ms;

// What each end says when it has nothing more to send in a round.
struct RoundEnd {
  std::uint64_t sent = 0;
  std::uint64_t interrupted = 0;
};

class BandwidthRun {
 public:
  BandwidthRun(const End& end, Rig& rig)
      : end_(end),
        plan_(end.plan),
        rig_(rig),
        initiates_(end.is_client || plan_.bidirectional),
        is_target_(!end.is_client || plan_.bidirectional),
        // A full queue must hold a message that completes, or it would never drain.
        signal_every_(std::min(plan_.signal_every.value_or(rig.size() > 8192 ? 1 : 100),
                               plan_.send_depth - plan_.post_list + 1)),
        lanes_(plan_.queue_pairs),
        progress_(plan_, rig.size(), initiates_) {
    batch_.reserve(plan_.post_list);
  }

  Tally run() {
    while (begin_round()) {
      pump();
      if (plan_.verify) check_round();
    }
    return tally_;
  }

 private:
  struct Lane {
    std::uint64_t posted = 0;
    std::uint64_t completed = 0;
    std::uint64_t limit = 0;
    std::uint32_t unsignaled = 0;
    std::uint64_t arrived = 0;
  };

  // How many messages each queue pair is to send next. The client's answer counts.
  std::uint64_t next_quota() const {
    if (round_end_ > 0 && (interrupted() || !plan_.verify || clock_now() >= deadline_)) return 0;
    const std::uint64_t left = plan_.iterations != 0 ? plan_.iterations - round_end_ : 1ULL << 47;
    return plan_.verify ? std::min<std::uint64_t>(left, rig_.slots()) : left;
  }

  bool begin_round() {
    const std::uint64_t wish = next_quota();
    if (plan_.verify) fill_sources();
    const std::uint64_t heard = end_.control.exchange(wish);
    if (round_end_ == 0) start_ = clock_now();
    if (plan_.iterations == 0) deadline_ = start_ + plan_.duration;
    round_start_ = round_end_;
    round_end_ += end_.is_client ? wish : heard;
    for (Lane& lane : lanes_) lane.limit = initiates_ ? round_end_ : 0;
    unfinished_lanes_ = initiates_ ? lanes_.size() : 0;
    return round_end_ > round_start_;
  }

  void fill_sources() {
    const Verb verb = plan_.test.verb;
    if (verb == Verb::atomic || !(verb == Verb::read ? is_target_ : initiates_)) return;
    for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      for (std::uint64_t message = round_end_; message < round_end_ + rig_.slots(); ++message) {
        Pattern(lane, static_cast<std::uint32_t>(message)).fill(rig_.source(lane, message));
      }
    }
  }

  // Until both ends have sent the round, and what they sent has arrived or is lost.
  void pump() {
    std::optional<RoundEnd> peer;
    bool told = false;
    Instant next_look{};
    Instant last_activity = clock_now();
    for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) post(lane);
    for (;;) {
      const bool busy = unfinished_lanes_ > 0 || rig_.takes_receives();
      const bool active = busy && reap();
      const Instant now = clock_now();
      if (active) last_activity = now;
      if (!told && unfinished_lanes_ == 0) {
        tally_.seconds = seconds_in(now - start_);
        end_.control.tell(RoundEnd{tally_.sent, interrupted()});
        told = true;
      }
      if (told && peer && has_all(*peer, now - last_activity)) return;
      if (busy && now < next_look) continue;
      next_look = now + (plan_.verify ? 100us : 2ms);
      // Once both have spoken, the next message belongs to the next round.
      if (!(told && peer)) {
        if (const auto heard = end_.control.poll<RoundEnd>(busy ? 0ms : 100ms)) {
          peer = heard;
          last_activity = now;
        }
      }
      look_around(now, peer && peer->interrupted != 0);
    }
  }

  bool has_all(const RoundEnd& peer, Duration silence) const {
    if (!rig_.takes_receives() || tally_.arrived >= peer.sent) return true;
    if (plan_.reliable() && silence > 10s)
      check_value("the count of messages", tally_.arrived, peer.sent);
    return !plan_.reliable() && silence > straggler_wait;
  }

  void look_around(Instant now, bool peer_interrupted) {
    progress_.update(now, tally_.sent);
    stop_if_interrupted(end_.is_client);
    if (plan_.verify || !(interrupted() || peer_interrupted || now >= deadline_)) return;
    // One more message each: the last is always signaled, and so accounts for those before it.
    for (Lane& lane : lanes_) lane.limit = std::min(lane.limit, lane.posted + 1);
  }

  void post(std::uint32_t index) {
    Lane& lane = lanes_[index];
    const auto next = [&] {
      const std::uint64_t message = lane.posted++;
      const bool signaled = ++lane.unsignaled == signal_every_ || lane.posted == lane.limit;
      if (signaled) lane.unsignaled = 0;
      return rig_.work(index, message, signaled ? Flags::none : Flags::unsignaled);
    };
    while (lane.posted < lane.limit &&
           lane.posted - lane.completed + plan_.post_list <= plan_.send_depth) {
      if (plan_.post_list == 1) {
        rig_.queue_pair(index).post(next()).or_throw();
        continue;
      }
      batch_.clear();
      while (batch_.size() < plan_.post_list && lane.posted < lane.limit) batch_.push_back(next());
      rig_.queue_pair(index).post(batch_).or_throw();
    }
  }

  bool reap() {
    const auto found = rig_.completions().wait(room_, plan_.events ? 2ms : 0ms);
    for (const Completion& completion : found) {
      const auto [is_arrival, index, message] = Rig::decode(completion);
      Lane& lane = lanes_[index];
      if (is_arrival) {
        if (!plan_.verify || check_arrival(completion, index, message)) ++tally_.arrived;
        ++lane.arrived;
        rig_.offer(index, message);
        continue;
      }
      tally_.sent += message + 1 - lane.completed;
      lane.completed = message + 1;
      if (lane.completed == lane.limit) --unfinished_lanes_;
    }
    // Only now, so that one refill takes all the room that has come free.
    for (const Completion& completion : found) post(Rig::decode(completion).lane);
    return !found.empty();
  }

  // False for a straggler from an earlier round, whose place may have been written again.
  bool check_arrival(const Completion& arrival, std::uint32_t lane, std::uint64_t receive) {
    const std::uint32_t number = arrival.immediate().value_or(0);
    if (plan_.reliable()) {
      check_value("a message's number", number, static_cast<std::uint32_t>(lanes_[lane].arrived));
    }
    const std::uint64_t message = round_start_ + static_cast<std::uint32_t>(number - round_start_);
    if (message >= round_end_) return false;
    check_value("a message's size", rig_.size_of(arrival), rig_.size());
    Pattern(lane, number).check(rig_.sink(lane, plan_.test.verb == Verb::send ? receive : message));
    tally_.verified_bytes += rig_.size();
    return true;
  }

  // What READs and atomics brought back, and what the atomics left behind.
  void check_round() {
    const Verb verb = plan_.test.verb;
    if (verb != Verb::read && verb != Verb::atomic) return;
    for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      if (verb == Verb::atomic && is_target_) {
        check_value("the counter", word_in(rig_.source(lane, 0)), round_end_);
      }
      for (std::uint64_t message = round_start_; initiates_ && message < round_end_; ++message) {
        if (verb == Verb::read) {
          Pattern(lane, static_cast<std::uint32_t>(message)).check(rig_.sink(lane, message));
        } else {
          check_value("an atomic's result", word_in(rig_.sink(lane, message)), message);
        }
        tally_.verified_bytes += rig_.size();
      }
    }
  }

  const End& end_;
  const Plan& plan_;
  Rig& rig_;
  const bool initiates_;
  const bool is_target_;
  const std::uint32_t signal_every_;
  std::vector<Lane> lanes_;
  std::size_t unfinished_lanes_ = 0;
  std::vector<Work> batch_;
  std::array<Completion, 64> room_;
  // Each queue pair's messages of this round.
  std::uint64_t round_start_ = 0;
  std::uint64_t round_end_ = 0;
  Instant start_{};
  Instant deadline_ = never;
  ProgressLine progress_;
  Tally tally_;
};

}  // namespace

Tally measure_bandwidth(const End& end, Rig& rig) { return BandwidthRun(end, rig).run(); }

}  // namespace verbline::tools::perf
