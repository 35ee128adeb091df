// Random work in both directions over a faulty wire, checked against a model of the verbs
// ordering rules. VERBLINE_TEST_SEEDS sets how many runs; a failure names its seed.
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "transport/rig.hpp"

namespace verbline::test {
namespace {

// Each host's memory. The peer's writes overlap in the small target area.
constexpr std::size_t counter_offset = 0;
constexpr std::size_t flag_offset = 8;
constexpr std::size_t target_offset = 64;
constexpr std::size_t target_size = 24 * 1024;
constexpr std::size_t constant_offset = 32 * 1024;
constexpr std::size_t constant_size = 32 * 1024;
constexpr std::size_t slot_size = 5 * 1024;
constexpr std::size_t step_count = 40;
constexpr std::size_t fetch_slots = 64 * 1024;
constexpr std::size_t receive_slots = fetch_slots + step_count * slot_size;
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
class Flow {
 public:
  Flow(Host& from, Host& to, SeededRandom& random) : from_(from), to_(to), random_(random) {
    std::memset(&to.memory[flag_offset], 0, 8);
    model_ = to.bytes(0, constant_offset + constant_size);
    last_writer_.assign(model_.size(), step_count);
    while (steps_.size() < step_count) steps_.push_back(plan(steps_.size()));
    steps_.back().request.send_flags |= IBV_SEND_SIGNALED;
  }

  // Receives are often late, which brings RNR NAKs.
  void post_some() {
    for (auto n = random_.below(6); n > 0 && posted_ < step_count; --n) post(steps_[posted_++]);
    for (auto n = random_.below(7); n > 0 && prepared_ < step_count; --n, ++prepared_) {
      if (!steps_[prepared_].consumes_receive()) continue;
      to_.post_receive(prepared_, split(to_, receive_slots + prepared_ * slot_size, slot_size));
    }
  }

  bool finished() const { return completed_ == step_count; }

  void check() {
    const std::uint64_t flag = to_.word(flag_offset);
    require(flag >= flag_, "overlapping writes land in order");
    check_placed(flag_ = flag, "a flag never comes before its data");
    while (!to_.received.empty()) check_receive(to_.received.pop().entry);
    while (!from_.sent.empty()) check_completion(from_.sent.pop().entry);
  }

  void check_end() const {
    require(to_.word(counter_offset) == model_word(), "each atomic runs once");
    require(to_.bytes(0, model_.size()) == model_, "memory ends as the model does");
    require(next_where(received_, &Step::consumes_receive) == step_count, "every message arrives");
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
      step.request.wr.rdma = {to_.address_of(step.remote), to_.key};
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
      std::memcpy(&from_.memory[step.local], &index, 8);
    } else if (std::exchange(target_being_read_, false)) {
      // Without a fence, a write may overtake the read before it.
      step.request.send_flags |= IBV_SEND_FENCE;
    }
    std::memcpy(&model_[step.remote], &from_.memory[step.local], step.size);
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
    step.request = atomic_request(step.request.opcode, to_, counter_offset, first, sum);
    std::memcpy(&model_[counter_offset], &sum, 8);
  }

  std::uint64_t model_word() const {
    std::uint64_t word = 0;
    std::memcpy(&word, &model_[counter_offset], 8);
    return word;
  }

  std::vector<ibv_sge> split(const Host& host, std::size_t offset, std::uint32_t size) {
    std::vector<ibv_sge> segments;
    for (auto cuts = random_.below(4); cuts > 0; --cuts) {
      const std::uint32_t part = random_.below(size + 1);
      segments.push_back(host.segment(offset, part));
      offset += part;
      size -= part;
    }
    segments.push_back(host.segment(offset, size));
    return segments;
  }

  void post(const Step& step) { from_.post(step.request, split(from_, step.local, step.size)); }

  std::size_t next_where(std::size_t index, bool (Step::*is_wanted)() const) const {
    while (index < step_count && !(steps_[index].*is_wanted)()) ++index;
    return index;
  }

  // The bytes of all writes before `end` are there, but for those that later ones replace.
  void check_placed(std::size_t end, const char* rule) {
    for (; placed_ < end; ++placed_) {
      const Step& step = steps_[placed_];
      for (std::size_t i = step.remote; step.writes() && i < step.remote + step.size; ++i) {
        require(last_writer_[i] != placed_ || to_.memory[i] == model_[i], rule);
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

  Host& from_;
  Host& to_;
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
    const bool dead = now_ >= death_ && (dead_paths_ >> datagram.route.path & 1) != 0;
    if (dead || random_.chance(loss_) || (datagram.is_management() && now_ < offers_pass_))
      return {};
    if (random_.chance(marking_)) datagram.route.traffic_class |= ecn::congested;
    std::vector<Duration> delays(random_.chance(duplication_) ? 2 : 1, Wire::latency);
    for (Duration& delay : delays) {
      delay += path_skew_ * datagram.route.path;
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

void run(std::uint64_t seed, bool extended, TransportCounters& seen) {
  SeededRandom random(seed);
  Rig rig(extended || random.chance(0.5), extended, seed);
  rig.wire.fate = Trouble(random, rig.now);
  if (seed % 5 == 0) rig.a.link.offered_shortcut = rig.b.link.offered_shortcut = {1 << 17, 1 << 14};
  rig.connect(
      {.mtu = static_cast<ibv_mtu>(IBV_MTU_256 + random.below(5)),
       .psn = random.chance(0.5) ? wire::psn_mask - random.below(100) : random.below(1 << 24),
       .max_reads = static_cast<std::uint8_t>(1 + random.below(8))});
  Flow forth(rig.a, rig.b, random);
  Flow back(rig.b, rig.a, random);
  const auto finished = [&] {
    forth.check();
    back.check();
    return forth.finished() && back.finished();
  };

  const Instant limit = rig.now + 2s;
  const std::uint32_t slowest_us = random.chance(0.5) ? 20 : 600;
  do {
    require(rig.now < limit, "everything drains once the faults stop");
    forth.post_some();
    back.post_some();
  } while (!rig.run_until(finished, 1us * (1 + random.below(slowest_us))));

  rig.run_for(60s);
  require(finished(), "nothing completes twice");
  forth.check_end();
  back.check_end();
  for (Host* host : {&rig.a, &rig.b}) {
    require(host->engine.deadline() == never, "the engine goes quiet");
    require(host->qp->peer()->in_flight() == 0, "the whole window is given back");
    require(host->qp->is_extended() == extended, "both ends reach the best common mode");
    for (std::size_t i = 0; i < static_cast<std::size_t>(Counter::count); ++i) {
      seen.add(static_cast<Counter>(i), host->count(static_cast<Counter>(i)));
    }
  }
}

TransportCounters run_seeds(bool extended) {
  const char* setting = std::getenv("VERBLINE_TEST_SEEDS");
  const std::uint64_t seeds = setting != nullptr ? std::stoull(setting) : 2000;
  TransportCounters seen;
  int failures = 0;
  for (std::uint64_t seed = 1; seed <= seeds && failures < 3; ++seed) {
    try {
      run(seed, extended, seen);
    } catch (const std::runtime_error& broken) {
      ++failures;
      ADD_FAILURE() << "seed " << seed << " broke the rule: " << broken.what();
    }
  }
  return seen;
}

TEST(Property, StandardMode) {
  const TransportCounters seen = run_seeds(false);
  for (const Counter counter : {Counter::sequence_naks_sent, Counter::not_ready_naks_sent,
                                Counter::timeouts, Counter::notifications_received}) {
    EXPECT_GT(seen[counter], 0) << name_of(counter) << " was never exercised";
  }
}

TEST(Property, ExtendedMode) {
  const TransportCounters seen = run_seeds(true);
  for (const Counter counter : {Counter::reordered_packets, Counter::not_ready_naks_sent,
                                Counter::probes_sent, Counter::drop_wrong_mode}) {
    EXPECT_GT(seen[counter], 0) << name_of(counter) << " was never exercised";
  }
}

}  // namespace
}  // namespace verbline::test
