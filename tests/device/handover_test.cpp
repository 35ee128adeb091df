// Who drives an engine: two real engines, with their programs and threads in virtual time.
#include "runtime/device/handover.hpp"

#include <gtest/gtest.h>

#include "transport/rig.hpp"

namespace verbline::test {
namespace {

using Owner = Handover::Owner;

constexpr Duration step = 1us;
// The documented bound, and the wire.
constexpr Duration bound = 500us + Wire::latency + 3 * step;
// For what does not wait at all.
constexpr Duration at_once = Wire::latency + 3 * step;

// A host's Handover, the calls that its program makes, and a thread that wakes without delay.
struct Process final : Handover::System {
  Process(Host& own, Host& other, const Instant& time) : host(own), peer(other), clock(time) {}

  Instant now() override {
    ++clock_reads;
    return clock;
  }
  void set_alarm(Instant due) override {
    ++alarms_set;
    alarm = due;
  }
  void set_owner(Owner next) override { owner = next; }
  bool has_waiting_callers() const override { return false; }

  void run_thread() {
    const bool packet = owner == Owner::thread && host.link.deadline() <= clock;
    if (!awake && !packet && alarm > clock && !doorbell) return;
    wake_ups += awake ? 0 : 1;
    if (alarm <= clock) alarm = never;
    awake = handover.run_thread(std::exchange(doorbell, false));
  }

  // Takes one completion of a send, if there is one.
  bool poll() {
    if (handover.poll(host.sent)) ++yields;
    if (host.sent.empty()) return false;
    EXPECT_EQ(host.sent.pop().entry.status, IBV_WC_SUCCESS);
    handover.on_completions(host.sent);
    return true;
  }

  // Writes `size` bytes that end in the number of this write, and end at the peer's `flag`.
  void write(std::uint32_t size = 8) {
    ibv_send_wr work = request(IBV_WR_RDMA_WRITE, peer, flag + 8 - size);
    const std::size_t source = 2 * flag + 8 * (++written % 1024);
    std::memcpy(&host.memory[source], &written, 8);
    host.post(work, {host.segment(source + 8 - size, size)});
    if (!handover.post_without_clock()) handover.post_with_clock();
  }
  std::uint64_t landed() const { return peer.word(flag); }
  std::uint64_t heard() const { return host.word(flag); }

  static constexpr std::size_t flag = 128 << 10;

  Host& host;
  Host& peer;
  const Instant& clock;
  Handover handover{host.engine, *this, {}};
  Owner owner = Owner::thread;
  Instant alarm = never;
  bool awake = false;
  bool doorbell = false;
  std::uint64_t written = 0;
  int clock_reads = 0;
  int alarms_set = 0;
  int wake_ups = 0;
  int yields = 0;
};

// As ib_write_lat: writes, polls for the completion, and spins on memory for the answer.
struct PingPong {
  void act() {
    if (polling) {
      polling = !process.poll();
    } else if (process.heard() + lead > process.written && ++thought > think_steps) {
      process.write(size);
      polling = true;
      thought = 0;
    }
  }

  Process& process;
  std::uint64_t lead;
  std::uint32_t size = 8;
  int think_steps = 0;
  int thought = 0;
  bool polling = false;
};

// The parameter says whether the hosts speak extended mode.
struct Handovers : testing::TestWithParam<bool> {
  void connect(ibv_qp_type type = IBV_QPT_RC) {
    rig.connect({.mtu = IBV_MTU_4096, .timeout = 20}, type);
    rig.run_for(1ms);
    for (Host* host : {&rig.a, &rig.b}) std::memset(&host->memory[Process::flag], 0, 8);
  }

  void tick() {
    rig.now += step;
    a.run_thread();
    b.run_thread();
  }
  // Calls `going_on` at each step until it returns false, and says how long that took.
  Duration time_while(const std::function<bool()>& going_on) {
    const Instant start = rig.now;
    while (going_on() && rig.now - start < 1s) tick();
    return rig.now - start;
  }
  void spend(Duration span, const std::function<void()>& act = [] {}) {
    for (const Instant end = rig.now + span; rig.now < end; tick()) act();
  }
  void spin(Process& process, Duration span = 50us) {
    spend(span, [&] { process.poll(); });
  }
  Duration time_to_land(const Process& process) {
    return time_while([&] { return process.landed() < process.written; });
  }
  // The mean time of one round trip, after the first ten.
  Duration round_trip(PingPong first, PingPong second) {
    const auto play_until = [&](std::uint64_t rounds) {
      return time_while([&] {
        first.act();
        second.act();
        return a.heard() < rounds;
      });
    };
    play_until(10);
    a.wake_ups = b.wake_ups = 0;
    return play_until(210) / 200;
  }

  Rig rig{GetParam(), GetParam()};
  Process a{rig.a, rig.b, rig.now};
  Process b{rig.b, rig.a, rig.now};
};

INSTANTIATE_TEST_SUITE_P(Modes, Handovers, testing::Bool());

TEST_P(Handovers, ACallerThatKeepsPollingNeverWakesTheThread) {
  connect();
  spin(a, 10us);
  ASSERT_EQ(a.owner, Owner::caller);
  spin(a, 20ms);
  EXPECT_EQ(a.wake_ups, 0);
  EXPECT_LT(a.alarms_set, 20ms / Handover::lease * 5 / 4);
}

TEST_P(Handovers, ACallerThatSlowsDownKeepsItsLease) {
  connect();
  spin(a);
  for (int i = 0; i < 100; ++i) {
    a.poll();
    spend(150us);
  }
  EXPECT_EQ(a.wake_ups, 0);
}

TEST_P(Handovers, ACallerThatPollsNowAndThenLeavesTheEngineToTheThread) {
  connect();
  for (int i = 0; i < 50; ++i) {
    a.poll();
    ASSERT_EQ(a.owner, Owner::thread);
    spend(300us);
  }
}

TEST_P(Handovers, AnIdleEngineSetsNoAlarm) {
  connect();
  a.write();
  spin(a);
  // An association checks its addresses for two seconds.
  for (int second = 0; second < 3; ++second)
    time_while([&] { return rig.a.engine.deadline() != never; });
  spend(1ms);
  EXPECT_EQ(a.alarm, never);
  EXPECT_FALSE(a.awake);
}

TEST_P(Handovers, PacketsWaitForOneLeaseAtMostWheneverTheCallerLeaves) {
  connect();
  for (Duration polled = 10us; polled < 2 * Handover::lease; polled += 37us) {
    spin(b, polled);
    ASSERT_EQ(b.owner, Owner::caller);
    a.write();
    ASSERT_LE(time_to_land(a), bound);
    ASSERT_EQ(b.owner, Owner::thread);
    spin(a, 200us);
  }
}

TEST_P(Handovers, TheDoorbellEndsTheLeaseAtOnce) {
  connect();
  spin(b);
  a.write();
  spend(20us);
  ASSERT_EQ(a.landed(), 0);
  b.doorbell = true;
  EXPECT_EQ(time_to_land(a), step);
}

TEST_P(Handovers, ASecondWriteLeavesInTimeAndSoonAtOnce) {
  connect();
  int late = 0;
  for (int round = 0; round < 60; ++round) {
    spin(a, 200us);
    a.write();
    a.write();
    const Duration delay = time_to_land(a);
    ASSERT_LE(delay, bound);
    late += delay > at_once ? 1 : 0;
  }
  EXPECT_EQ(late, 4) << "each is followed by 4, 8, 16 and 32 that leave at once";
}

TEST_P(Handovers, PostsBehindWorkInFlightLeaveTogetherAtTheNextPoll) {
  connect();
  spin(a);
  const std::uint64_t before = rig.a.count(Counter::request_packets);
  a.clock_reads = 0;
  for (int i = 0; i < 50; ++i) a.write();
  EXPECT_EQ(rig.a.count(Counter::request_packets), before + 1);
  EXPECT_LT(a.clock_reads, 10);
  a.poll();
  EXPECT_GT(rig.a.count(Counter::request_packets), before + 10);
}

TEST_P(Handovers, APacedSendersPostsLeaveAtOnce) {
  connect();
  for (int i = 0; i < 100; ++i) {
    a.write();
    a.write();
    ASSERT_LE(time_to_land(a), at_once) << i;
    spend(10us);
  }
}

TEST_P(Handovers, AProgramThatMaySleepLeavesTheEngineToTheThread) {
  connect(IBV_QPT_UC);
  spin(a);
  a.handover.on_arm();
  spin(a, 150us);
  for (int i = 0; i < 40; ++i) a.write();
  EXPECT_EQ(a.owner, Owner::thread);
  EXPECT_LT(rig.a.count(Counter::request_packets), 20) << "a long run leaves in batches";
  EXPECT_LE(time_to_land(a), 40us + at_once);
  spin(a, 100us);
  EXPECT_EQ(a.owner, Owner::caller) << "it has spun for too long to be going to sleep";
}

TEST_P(Handovers, ACallerThatAlwaysFindsCompletionsStillReceives) {
  connect(IBV_QPT_UC);
  spin(a);
  b.write();
  const Duration delay = time_while([&] {
    a.write();
    a.poll();
    return b.landed() == 0;
  });
  EXPECT_LE(delay, Handover::longest_wait + at_once);
  EXPECT_EQ(a.wake_ups, 0);
}

TEST_P(Handovers, APingPongOnMemoryNeedsNoThreadOnceAcknowledgementsRideOnReplies) {
  connect();
  EXPECT_LE(round_trip({a, 1}, {b, 0}), 2 * at_once);
  EXPECT_EQ(a.wake_ups + b.wake_ups, 0);
  // Standard mode has no room for one in a request, so there it follows in the same burst.
  const std::uint64_t acks = rig.a.count(Counter::acks_sent);
  EXPECT_TRUE(GetParam() ? acks < 10 : acks > 200) << acks;
}

// Its peer acknowledges before it answers, as a NIC does.
TEST_P(Handovers, AProgramThatSpinsOnMemoryAfterEachCompletionWaitsForNoLease) {
  connect();
  EXPECT_LE(round_trip({a, 1}, {.process = b, .lead = 0, .think_steps = 150}), 150us + 3 * at_once);
}

TEST_P(Handovers, ASendThatWaitsOutALeaseIsNoSignOfSpinningOnMemory) {
  connect();
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE}) {
    spin(b);
    rig.b.post_receive(0, {rig.b.segment(0, 8)});
    rig.a.post(request(opcode, rig.b), {rig.a.segment(0, 8)});
    a.handover.post_with_clock();
    spend(bound);
    spin(b);
    b.write();
    time_while([&] { return !b.poll(); });
    EXPECT_EQ(b.owner, opcode == IBV_WR_SEND ? Owner::caller : Owner::thread);
  }
}

TEST_P(Handovers, AnAcknowledgementSoonStopsWaitingForAReplyThatDoesNotCome) {
  connect();
  round_trip({a, 1}, {b, 0});
  spin(a, 1ms);
  for (int i = 0; i < 20; ++i) {
    a.write();
    ASSERT_LE(time_while([&] { return !a.poll(); }), 2 * at_once + (i == 0 ? 100us : 0us));
  }
}

TEST_P(Handovers, AnAcknowledgementDoesNotWaitForAProgramThatPollsInVain) {
  connect();
  round_trip({a, 1}, {b, 0});
  spend(200us, [&] { a.poll(), b.poll(); });
  // Replies that come in time make it wait again.
  while (!rig.a.engine.holds_acks()) {
    ASSERT_LT(b.written, 300);
    a.write();
    spend(20us, [&] { a.poll(), b.poll(); });
    b.write();
    spend(at_once, [&] { a.poll(), b.poll(); });
  }
  EXPECT_LE(time_while([&] { return a.poll(), rig.a.engine.holds_acks(); }), 15us);
}

TEST_P(Handovers, ACallerYieldsEarlyOnlyWhileItsCoreComesBackSoon) {
  connect();
  for (const auto& [away, yields] : {std::pair<Duration, int>(10us, 4), {3ms, 0}, {300ns, 0}}) {
    a.handover.on_yield(away);
    a.write();
    time_while([&] { return !a.poll(); });
    a.yields = 0;
    spin(a, 16us);
    EXPECT_EQ(a.yields, yields);
  }
  spin(a, 100us);
  EXPECT_GT(a.yields, 0) << "or once it has long found nothing";
}

TEST_P(Handovers, TheThreadLingersOnlyWhileThatFindsTheNextPacket) {
  connect();
  const auto time_awake = [&](Duration gap) {
    Duration awake{};
    for (int i = 0; i < 200; ++i) {
      a.write();
      spend(gap, [&] {
        a.poll();
        awake += b.awake ? step : 0us;
      });
    }
    return awake;
  };
  EXPECT_GT(time_awake(50us), 190 * 50us);
  // An association's acknowledgement is itself acknowledged.
  EXPECT_LT(time_awake(300us), 10 * Handover::longest_wait + 2 * 200 * step);
}

// Whatever two programs do, in any order and with any pauses, a write lands within a lease at
// each end.
TEST_P(Handovers, NoSequenceOfCallsStrandsAWrite) {
  connect();
  SeededRandom random(7);
  std::map<Process*, std::map<std::uint64_t, Instant>> posted;
  std::map<Process*, Instant> busy_until;
  std::map<Process*, std::uint64_t> habit;
  const auto act = [&](Process& process) {
    auto& times = posted[&process];
    times.erase(times.begin(), times.upper_bound(process.landed()));
    ASSERT_TRUE(times.empty() || rig.now - times.begin()->second <= 2 * bound);
    if (rig.now < busy_until[&process]) return;
    if (random.next() % 24 == 0) habit[&process] = random.next() % 16;
    const std::uint64_t choice = random.next() % 4 == 0 ? random.next() % 12 : habit[&process];
    if (choice < 3 && process.host.qp->unfinished_sends() < 30 &&
        !process.host.sent.would_overrun(100)) {
      process.write();
      times[process.written] = rig.now;
    } else if (choice < 12) {
      process.poll();
    } else if (choice == 12) {
      process.handover.on_arm();
    } else if (choice == 13) {
      process.handover.on_setup();
    } else {
      busy_until[&process] = rig.now + random.next() % (choice == 14 ? 100 : 3000) * step;
      habit[&process] = random.next() % 12;
    }
  };
  for (int i = 0; i < 300'000 && !HasFatalFailure(); ++i) {
    act(a);
    act(b);
    tick();
  }
  EXPECT_GT(std::min(a.written, b.written), 1500);
}

}  // namespace
}  // namespace verbline::test
