// Random work in both directions on several queue pairs of each transport, under faults, checked
// against a model of the verbs ordering rules. VERBLINE_TEST_SEEDS sets how many runs; a failure
// names its seed.
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>
#include <stdexcept>
#include <string>

#include "transport/local/pipe.hpp"
#include "transport/middleboxes.hpp"

namespace verbline::test {
namespace {

// The size of a run.
struct Shape {
  std::size_t queue_pairs;
  std::size_t steps;
  // The largest message.
  std::uint32_t slot_size;
  // The most that a queue pair posts at once.
  std::uint32_t burst;

  // Each queue pair's part of its host's memory. The peer's writes overlap in the small target
  // area.
  static constexpr std::size_t counter_offset = 0;
  static constexpr std::size_t flag_offset = 8;
  static constexpr std::size_t target_offset = 64;
  std::uint32_t target_size = 4 * slot_size;
  std::uint32_t constant_offset = target_offset + target_size;
  std::uint32_t constant_size = target_offset + target_size;
  std::size_t fetch_slots = constant_offset + constant_size;
  std::size_t receive_slots = fetch_slots + steps * slot_size;
  std::size_t part_size = receive_slots + steps * slot_size;
};

Shape shape_of(std::uint64_t seed) {
  // Messages that are cut, READs that are split, and windows that are full of bytes.
  if (seed % 100 == 1) return {2, 12, 192 << 10, 12};
  // Windows that are full of small requests.
  if (seed % 100 == 2) return {16, 250, 64, 1000};
  return {seed % 8 == 0 ? 3U : 1U, 40, 5 << 10, 6};
}

// One end of a queue pair. Offsets are from the start of its part of the memory.
struct End {
  End(Host& on, std::size_t start) : host(on), base(start) {
    QueuePairConfig config = host.config(IBV_QPT_RC);
    config.send_completions = &sent;
    config.receive_completions = &received;
    qp = &host.engine.create_queue_pair(config);
  }
  End(const End&) = delete;
  ~End() { host.engine.destroy_queue_pair(*qp); }

  // For the host's calls that use its one queue pair.
  Host& selected() const {
    host.qp = qp;
    return host;
  }
  std::uint8_t* at(std::size_t offset) const { return &host.memory[base + offset]; }
  std::vector<std::uint8_t> bytes(std::size_t offset, std::size_t length) const {
    return host.bytes(base + offset, length);
  }
  std::uint64_t word(std::size_t offset) const { return host.word(base + offset); }

  Host& host;
  std::size_t base;
  CompletionQueue sent{256};
  CompletionQueue received{256};
  QueuePair* qp;
};

// Shorter than eight timeouts, so that no run may end in an error.
constexpr Duration longest_trouble = 20ms;

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

struct Step {
  ibv_send_wr request{};
  std::size_t local = 0;
  std::size_t remote = 0;
  std::uint32_t size = 0;
  // What a READ or atomic must fetch, or a SEND deliver.
  std::vector<std::uint8_t> expected;

  bool is(ibv_wr_opcode opcode) const { return request.opcode == opcode; }
  bool writes() const { return is(IBV_WR_RDMA_WRITE) || is(IBV_WR_RDMA_WRITE_WITH_IMM); }
  bool sends() const { return is(IBV_WR_SEND) || is(IBV_WR_SEND_WITH_IMM); }
  bool consumes_receive() const { return sends() || is(IBV_WR_RDMA_WRITE_WITH_IMM); }
  bool signalled() const { return (request.send_flags & IBV_SEND_SIGNALED) != 0; }
};

// One direction's work, planned in advance together with what it must lead to.
class Flow : private Shape {
 public:
  Flow(const Shape& shape, End& from, End& to, SeededRandom& random)
      : Shape(shape), from_(from), to_(to), random_(random) {
    std::memset(to.at(flag_offset), 0, 8);
    model_ = to.bytes(0, constant_offset + constant_size);
    last_writer_.assign(model_.size(), steps);
    while (steps_.size() < steps) steps_.push_back(plan(steps_.size()));
    steps_.back().request.send_flags |= IBV_SEND_SIGNALED;
  }

  // Receives are often late, which brings RNR NAKs.
  void post_some() {
    for (auto n = random_.below(burst); n > 0 && posted_ < steps; --n) post(steps_[posted_++]);
    for (auto n = random_.below(burst + 1); n > 0 && prepared_ < steps; --n, ++prepared_) {
      if (!steps_[prepared_].consumes_receive()) continue;
      to_.selected().post_receive(prepared_,
                                  split(to_, receive_slots + prepared_ * slot_size, slot_size));
    }
  }

  bool finished() const { return completed_ == steps; }

  void check() {
    const std::uint64_t flag = to_.word(flag_offset);
    require(flag >= flag_, "overlapping writes land in order");
    check_placed(flag_ = flag, "a flag never comes before its data");
    while (!to_.received.empty()) check_receive(to_.received.pop().entry);
    while (!from_.sent.empty()) check_completion(from_.sent.pop().entry);
  }

  std::uint32_t longest_read() const {
    std::uint32_t longest = 0;
    for (const Step& step : steps_)
      longest = std::max(longest, step.is(IBV_WR_RDMA_READ) ? step.size : 0);
    return longest;
  }

  void check_end() const {
    require(to_.word(counter_offset) == model_word(), "each atomic runs once");
    require(to_.bytes(0, model_.size()) == model_, "memory ends as the model does");
    require(next_where(received_, &Step::consumes_receive) == steps, "every message arrives");
  }

 private:
  Step plan(std::size_t index) {
    static constexpr std::array opcodes{
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,         IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,      IBV_WR_RDMA_READ,
        IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD};
    const ibv_wr_opcode opcode = opcodes[random_.below(opcodes.size())];
    Step step{.local = constant_offset + random_.below(constant_size - slot_size),
              .remote = target_offset + random_.below(target_size - slot_size),
              .size = random_.below(random_.chance(0.3) ? 20 : slot_size)};
    step.request.opcode = opcode;
    if (step.sends()) {
      step.expected = from_.bytes(step.local, step.size);
    } else if (step.writes()) {
      plan_write(step, index);
    } else {
      plan_fetch(step, index);
    }
    if (!step.is(IBV_WR_ATOMIC_CMP_AND_SWP) && !step.is(IBV_WR_ATOMIC_FETCH_AND_ADD)) {
      step.request.wr.rdma = {to_.host.address_of(to_.base + step.remote), to_.host.key};
    }
    step.request.wr_id = index;
    step.request.imm_data = static_cast<std::uint32_t>(index * 0x01010101);
    if (random_.chance(0.7)) step.request.send_flags |= IBV_SEND_SIGNALED;
    if (step.size < 100 && random_.chance(0.5)) step.request.send_flags |= IBV_SEND_INLINE;
    return step;
  }

  void plan_write(Step& step, std::size_t index) {
    if (random_.chance(0.3)) {
      step = {step.request, fetch_slots + index * slot_size, flag_offset, 8};
      std::memcpy(from_.at(step.local), &index, 8);
    } else if (std::exchange(target_being_read_, false)) {
      // Without a fence, a write may overtake the read before it.
      step.request.send_flags |= IBV_SEND_FENCE;
    }
    std::memcpy(&model_[step.remote], from_.at(step.local), step.size);
    std::fill_n(&last_writer_[step.remote], step.size, index);
  }

  void plan_fetch(Step& step, std::size_t index) {
    step.local = fetch_slots + index * slot_size;
    if (step.is(IBV_WR_RDMA_READ)) {
      if (random_.chance(0.6)) step.remote += constant_offset;
      target_being_read_ |= step.remote < constant_offset;
      step.expected.assign(&model_[step.remote], &model_[step.remote + step.size]);
      return;
    }
    step.size = 8;
    step.expected.assign(&model_[counter_offset], &model_[counter_offset + 8]);
    const std::uint64_t addend = random_.next();
    const std::uint64_t sum = model_word() + addend;
    const std::uint64_t first = step.is(IBV_WR_ATOMIC_FETCH_AND_ADD) ? addend : model_word();
    step.request =
        atomic_request(step.request.opcode, to_.host, to_.base + counter_offset, first, sum);
    std::memcpy(&model_[counter_offset], &sum, 8);
  }

  std::uint64_t model_word() const {
    std::uint64_t word = 0;
    std::memcpy(&word, &model_[counter_offset], 8);
    return word;
  }

  std::vector<ibv_sge> split(const End& end, std::size_t offset, std::uint32_t size) {
    std::vector<ibv_sge> segments;
    for (auto cuts = random_.below(4); cuts > 0; --cuts) {
      const std::uint32_t part = random_.below(size + 1);
      segments.push_back(end.host.segment(end.base + offset, part));
      offset += part;
      size -= part;
    }
    segments.push_back(end.host.segment(end.base + offset, size));
    return segments;
  }

  void post(const Step& step) {
    from_.selected().post(step.request, split(from_, step.local, step.size));
  }

  std::size_t next_where(std::size_t index, bool (Step::*is_wanted)() const) const {
    while (index < steps && !(steps_[index].*is_wanted)()) ++index;
    return index;
  }

  // The bytes of all writes before `end` are there, but for those that later ones replace.
  void check_placed(std::size_t end, const char* rule) {
    for (; placed_ < end; ++placed_) {
      const Step& step = steps_[placed_];
      for (std::size_t i = step.remote; step.writes() && i < step.remote + step.size; ++i) {
        require(last_writer_[i] != placed_ || *to_.at(i) == model_[i], rule);
      }
    }
  }

  void check_receive(const ibv_wc& entry) {
    require(entry.status == IBV_WC_SUCCESS, "receives succeed");
    const std::size_t index = next_where(received_, &Step::consumes_receive);
    require(entry.wr_id == index, "messages arrive in order, once");
    received_ = index + 1;
    const Step& step = steps_[index];
    require(entry.byte_len == step.size, "a receive has its message's length");
    require(step.is(IBV_WR_SEND) || entry.imm_data == step.request.imm_data, "immediates arrive");
    require(to_.bytes(receive_slots + index * slot_size, step.expected.size()) == step.expected,
            "a receive holds the exact bytes");
    check_placed(received_, "a message never comes before earlier writes");
  }

  void check_completion(const ibv_wc& entry) {
    require(entry.status == IBV_WC_SUCCESS, "requests succeed");
    require(entry.wr_id == next_where(completed_, &Step::signalled), "completions come in order");
    for (; completed_ <= entry.wr_id; ++completed_) {
      const Step& step = steps_[completed_];
      require(!step.consumes_receive() || completed_ < received_, "a completed send has arrived");
      require(step.sends() || from_.bytes(step.local, step.expected.size()) == step.expected,
              "a READ or atomic fetches the exact bytes");
    }
    check_placed(completed_, "a completed write is in place");
  }

  End& from_;
  End& to_;
  SeededRandom& random_;
  std::vector<Step> steps_;
  std::vector<std::uint8_t> model_;
  std::vector<std::uint8_t> last_writer_;
  bool target_being_read_ = false;
  std::uint64_t flag_ = 0;
  std::size_t posted_ = 0;
  std::size_t prepared_ = 0;
  std::size_t placed_ = 0;
  std::size_t received_ = 0;
  std::size_t completed_ = 0;
};

// A mix of faults, each present in about half of the runs.
class Trouble {
 public:
  Trouble(SeededRandom& random, const Instant& now) : random_(random), now_(now) {}

  std::vector<Duration> operator()(Datagram& datagram) {
    if (now_ >= end_) return {Wire::latency};
    const bool dead = now_ >= death_ && (dead_paths_ >> datagram.route.path % 64 & 1) != 0;
    if (dead || random_.chance(loss_) || (datagram.is_management() && now_ < offers_pass_))
      return {};
    if (random_.chance(marking_)) datagram.route.traffic_class |= ecn::congested;
    std::vector<Duration> delays(random_.chance(duplication_) ? 2 : 1, Wire::latency);
    for (Duration& delay : delays) {
      delay += path_skew_ * (datagram.route.path % 16);
      if (random_.chance(reordering_)) delay += up_to(random_.chance(0.1) ? 3ms : 50us);
    }
    return delays;
  }

 private:
  double maybe(double most) { return random_.chance(0.5) ? most * random_.fraction() : 0; }
  Duration up_to(Duration most) { return from_seconds(seconds_in(most) * random_.fraction()); }

  SeededRandom& random_;
  const Instant& now_;
  Instant end_ = now_ + up_to(longest_trouble);
  double loss_ = maybe(0.25);
  double duplication_ = maybe(0.2);
  double reordering_ = maybe(0.4);
  double marking_ = maybe(0.5);
  Duration path_skew_ = from_seconds(maybe(5e-6));
  Instant offers_pass_ = now_ + from_seconds(maybe(4e-3));
  Instant death_ = now_ + up_to(1ms);
  std::uint64_t dead_paths_ = random_.chance(0.5) ? random_.next() : 0;
};

// What the runs of one test have met with.
struct Coverage {
  TransportCounters counters;
  unsigned full_windows = 0;
  unsigned wraps = 0;
  std::set<int> changes;
  std::uint32_t longest_read = 0;
};

class Run {
 public:
  Run(std::uint64_t seed, Mode mode, Coverage& coverage)
      : mode_(mode),
        shape_(shape_of(seed)),
        random_(seed),
        rig_(mode == Mode::standard && random_.chance(0.5) ? Mode::extended : mode, mode, seed,
             shape_.queue_pairs * shape_.part_size),
        coverage_(coverage) {
    if (change_ == Change::interface_fails) add_second_interfaces(rig_);
    rig_.wire.fate = [this, trouble = Trouble(random_, rig_.now)](Datagram& datagram) mutable {
      return passes(datagram) ? trouble(datagram) : std::vector<Duration>();
    };
    for (std::size_t i = 0; i < shape_.queue_pairs; ++i) {
      End& one = ends_.emplace_back(rig_.a, i * shape_.part_size);
      End& other = ends_.emplace_back(rig_.b, i * shape_.part_size);
      connect(one, other);
      flows_.emplace_back(shape_, one, other, random_);
      flows_.emplace_back(shape_, other, one, random_);
    }
  }

  void play() {
    const Instant start = rig_.now;
    const std::uint32_t slowest_us = random_.chance(0.5) ? 20 : 600;
    do {
      require(rig_.now - start < (change_ == Change::none ? 2s : 10s),
              "everything drains once the faults stop");
      if (mode_ == Mode::local) disturb(rig_.now - start < longest_trouble);
      if (change_ != Change::none && !changed_ && is_validated() && random_.chance(0.2))
        change_network();
      for (Flow& flow : flows_) flow.post_some();
    } while (!rig_.run_until([this] { return check(); }, 1us * (1 + random_.below(slowest_us))));

    rig_.a.stopped = rig_.b.stopped = false;
    rig_.run_for(60s);
    require(check(), "nothing completes twice");
    check_end();
  }

 private:
  // What happens to an association's path, once, on top of the other faults.
  enum class Change : std::uint8_t {
    none,
    nat_rebinds,
    interface_fails,
    address_moves,
    mtu_shrinks
  };

  bool passes(Datagram& datagram) {
    switch (change_) {
      case Change::nat_rebinds: return nat_.passes(datagram);
      case Change::interface_fails:
        return !changed_ || is_on_second_interface(datagram) != fails_second_;
      case Change::address_moves: return has_both_addresses(rig_, datagram);
      case Change::mtu_shrinks: return !changed_ || datagram.bytes.size() <= narrow_size_;
      default: return true;
    }
  }

  // Until then, nothing says that there is another way.
  bool is_validated() const {
    return std::ranges::all_of(ends_, [this](const End& end) {
      const multipath::Association* association = network_of(*end.qp).association();
      const auto is_up = [](const auto& pair) { return pair->is_up(); };
      return association != nullptr && std::ranges::count_if(association->pairs(), is_up) >=
                                           (change_ == Change::interface_fails ? 2 : 1);
    });
  }

  void change_network() {
    changed_ = true;
    coverage_.changes.insert(static_cast<int>(change_));
    nat_.forget_mappings();
    if (change_ != Change::address_moves) return;
    Host& host = fails_second_ ? rig_.b : rig_.a;
    host.interfaces.addresses.clear();
    host.add_address(*Address::parse("198.18.7.7"));
  }

  // Half of the connections start just before their PSNs, frame numbers or ring positions wrap.
  void connect(End& one, End& other) {
    const bool wraps = random_.chance(0.5);
    const std::uint32_t psn = wraps ? wire::psn_mask - random_.below(10) : random_.below(1 << 24);
    rig_.wire.kernel.first_position = wraps ? -1 - random_.below(20) : 0;
    // A stream's first offset and number are the low half of its association's ID.
    if (wraps && mode_ == Mode::extended) {
      rig_.a.entropy.just_below = rig_.b.entropy.just_below = random_.next() | UINT32_MAX;
    }
    one.selected();
    other.selected();
    // Then both make a pipe.
    if (mode_ == Mode::local) rig_.b.rendezvous->deaf = random_.chance(0.3);
    rig_.connect({.mtu = static_cast<ibv_mtu>(IBV_MTU_256 + random_.below(5)),
                  .psn = psn,
                  .timeout = static_cast<std::uint8_t>(change_ == Change::none ? 10 : 14),
                  .max_reads = static_cast<std::uint8_t>(1 + random_.below(8))});
    if (mode_ == Mode::local) rig_.b.rendezvous->deaf = false;
    rig_.a.entropy.just_below = rig_.b.entropy.just_below = std::nullopt;
    first_psns_.push_back(psn);
  }

  // Memory loses nothing, but processes leave their cores, and poll when they like.
  void disturb(bool may_stop) {
    for (Host* host : {&rig_.a, &rig_.b}) {
      host->stopped = may_stop && host->stopped != random_.chance(0.1);
      if (!host->stopped && random_.chance(0.3)) host->engine.poll_local();
    }
  }

  bool check() {
    const QueuePair& first = *ends_.front().qp;
    if (mode_ == Mode::local) {
      saw_full_window_ |= !pipe_of(first).has_room();
    } else if (const multipath::Association* association = network_of(first).association()) {
      saw_full_window_ |= association->is_window_full();
    } else if (const Peer* peer = network_of(first).peer(); mode_ == Mode::standard) {
      saw_full_window_ |= peer->in_flight() + peer->turn_bytes() >= peer->window();
    }
    for (Flow& flow : flows_) flow.check();
    return std::ranges::all_of(flows_, &Flow::finished);
  }

  void check_end() {
    for (const Flow& flow : flows_) {
      flow.check_end();
      coverage_.longest_read = std::max(coverage_.longest_read, flow.longest_read());
    }
    for (const End& end : ends_) {
      require(mode_of(*end.qp) == mode_, "both ends reach the best common mode");
      require(peer_statistics_of(*end.qp).value().bytes_in_flight == 0,
              "the whole window is given back");
    }
    for (const Host* host : {&rig_.a, &rig_.b}) {
      require(host->engine.deadline() == never || change_ == Change::nat_rebinds,
              "the engine goes quiet");
      coverage_.counters += host->engine.counters();
    }
    coverage_.full_windows += saw_full_window_ ? 1 : 0;
    coverage_.wraps += ends_.front().qp->query().sq_psn < first_psns_.front() ? 1 : 0;
  }

  Mode mode_;
  Shape shape_;
  SeededRandom random_;
  Rig rig_;
  Change change_ = mode_ == Mode::extended && random_.chance(0.5)
                       ? static_cast<Change>(1 + random_.below(4))
                       : Change::none;
  bool changed_ = false;
  bool fails_second_ = random_.chance(0.5);
  std::size_t narrow_size_ = 544 + random_.below(900);
  Nat nat_{rig_.a.address};
  std::deque<End> ends_;
  std::deque<Flow> flows_;
  std::vector<std::uint32_t> first_psns_;
  bool saw_full_window_ = false;
  Coverage& coverage_;
};

void run_seeds(Mode mode, std::initializer_list<Counter> expected) {
  const char* setting = std::getenv("VERBLINE_TEST_SEEDS");
  const std::uint64_t seeds = setting != nullptr ? std::stoull(setting) : 1000;
  const char* only = std::getenv("VERBLINE_TEST_ONLY_SEED");
  Coverage coverage;
  if (only != nullptr) return Run(std::stoull(only), mode, coverage).play();
  int failures = 0;
  for (std::uint64_t seed = 1; seed <= seeds && failures < 3; ++seed) {
    try {
      Run(seed, mode, coverage).play();
    } catch (const std::runtime_error& broken) {
      ++failures;
      ADD_FAILURE() << "seed " << seed << " broke the rule: " << broken.what();
    }
  }
  for (const Counter counter : expected) {
    EXPECT_GT(coverage.counters[counter], 0) << name_of(counter) << " was never exercised";
  }
  EXPECT_GT(coverage.full_windows, 0);
  EXPECT_GT(coverage.wraps, 0);
  EXPECT_EQ(coverage.changes.size(), mode == Mode::extended ? 4 : 0);
  EXPECT_GT(coverage.longest_read, 128 << 10) << "no READ was split";
}

void replay(std::initializer_list<std::uint64_t> seeds) {
  Coverage coverage;
  for (const std::uint64_t seed : seeds) Run(seed, Mode::extended, coverage).play();
}

TEST(Property, StandardMode) {
  run_seeds(Mode::standard, {Counter::sequence_naks_sent, Counter::not_ready_naks_sent,
                             Counter::timeouts, Counter::notifications_received});
}

TEST(Property, ExtendedMode) {
  run_seeds(Mode::extended, {Counter::reordered_packets, Counter::not_ready_naks_sent,
                             Counter::probes_sent, Counter::drop_wrong_mode});
}

// In these runs all pairs fall silent together, and only some come back.
TEST(Property, ADeadPairThatHasBackedOffIsLeftOnceAnotherAnswers) { replay({1573, 5335, 5656}); }

// Here data goes to a dead pair that was idle through many probes.
TEST(Property, AnIdlePairsBackOffHoldsUpNoData) { replay({19931}); }

// In these a pair goes down before it has shown that it can spray.
TEST(Property, APairThatComesBackTriesOtherPortsAgain) { replay({18247, 89417}); }

TEST(Property, LocalTransport) {
  run_seeds(Mode::local, {Counter::not_ready_naks_sent, Counter::timeouts});
}

}  // namespace
}  // namespace verbline::test
