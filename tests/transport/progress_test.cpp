#include "device/progress.hpp"

#include <gtest/gtest.h>

#include "base/clock.hpp"
#include "transport/rig.hpp"

namespace verbline::test {
namespace {

// One engine in real time, whose packets come back to it.
struct Driving : testing::Test {
  void connect(ibv_qp_type type) {
    const Progress::Lock lock(progress);
    host.qp = &lock->create_queue_pair(host.config(type));
    Rig::connect_one(host, host, {.timeout = 20});
    host.post_receive(0, {});
  }

  void send() {
    Progress::Lock lock(progress);
    lock.posted_sends();
    host.post(request(IBV_WR_SEND, host), {});
  }

  // Looks at the queue as a program that spins on memory would: without driving the engine.
  bool arrived() {
    Progress::Lock lock(progress);
    lock.caused_nothing();
    return !host.received.empty();
  }

  void poll_sends() {
    Progress::Lock lock(progress);
    lock.poll(host.sent);
    while (!host.sent.empty()) host.sent.pop();
  }

  Wire wire;
  Host host{wire, "198.18.0.1", true, 1};
  Progress progress{host.engine, host.link, {}};
  const Instant limit = clock_now() + 30s;
};

TEST_F(Driving, TheThreadTakesOverFromACallerThatStopsPolling) {
  connect(IBV_QPT_RC);
  for (int i = 0; i < 1000; ++i) poll_sends();
  send();
  while (!arrived() && clock_now() < limit) std::this_thread::sleep_for(100us);
  EXPECT_TRUE(arrived());
}

TEST_F(Driving, ACallerThatAlwaysFindsCompletionsStillReceives) {
  connect(IBV_QPT_UC);
  progress.stop();
  for (int i = 0; i < 1000000 && !arrived(); ++i) {
    send();
    poll_sends();
  }
  EXPECT_TRUE(arrived());
}

TEST_F(Driving, AProgramThatMaySleepOnAnEventLeavesTheLinkToTheThread) {
  connect(IBV_QPT_UC);
  Progress::Lock(progress).will_block();
  for (int i = 0; i < 200; ++i) {
    send();
    ASSERT_TRUE(progress.thread_drives());
  }
  while (!arrived() && clock_now() < limit) std::this_thread::sleep_for(100us);
  EXPECT_TRUE(arrived());
}

TEST_F(Driving, AProgramThatSpinsOnMemoryBetweenPostsSoonLeavesTheLinkToTheThread) {
  connect(IBV_QPT_UC);
  int taken = 0;
  for (int i = 0; i < 400; ++i) {
    send();
    taken += progress.thread_drives() ? 0 : 1;
    while (!arrived()) ASSERT_LT(clock_now(), limit);
    Progress::Lock lock(progress);
    lock.caused_nothing();
    host.received.pop();
    host.post_receive(0, {});
  }
  EXPECT_LT(taken, 5);
}

TEST_F(Driving, APacedSendersPostsLeaveAtOnce) {
  connect(IBV_QPT_RC);
  progress.stop();
  for (int i = 0; i < 100; ++i) poll_sends();
  for (int i = 0; i < 8; ++i) {
    for (const Instant due = clock_now() + 60us; clock_now() < due;) continue;
    const std::uint64_t before = host.count(Counter::request_packets);
    {
      Progress::Lock lock(progress);
      lock.posted_sends();
      host.post(request(IBV_WR_RDMA_WRITE, host), {});
    }
    ASSERT_GT(host.count(Counter::request_packets), before) << i;
  }
}

TEST(Spinning, ACallerYieldsEarlyOnlyWhileItsCoreComesBackSoon) {
  CallerSpin spin;
  const auto yields_in_16_polls = [&](Duration quiet) {
    int yields = 0;
    for (int i = 0; i < 16; ++i) yields += spin.should_yield(quiet) ? 1 : 0;
    return yields;
  };
  EXPECT_EQ(yields_in_16_polls(1us), 0);
  EXPECT_EQ(yields_in_16_polls(1ms), 2);
  for (const auto& [away, yields] : {std::pair<Duration, int>(10us, 4), {3ms, 0}, {300ns, 0}}) {
    spin.on_yielded(away);
    EXPECT_EQ(yields_in_16_polls(1us), yields);
  }
}

TEST(Spinning, TheThreadSpinsOnlyWhileThatPays) {
  ThreadSpin spin;
  const auto spins_in_1000_packets = [&](bool next_comes_in_time) {
    int spins = 0;
    for (int i = 0; i < 1000; ++i) {
      EXPECT_TRUE(spin.goes_on(true, 0us));
      spins += spin.goes_on(false, 1us) ? 1 : 0;
      if (next_comes_in_time) continue;
      EXPECT_FALSE(spin.goes_on(false, 1ms));
    }
    return spins;
  };
  EXPECT_EQ(spins_in_1000_packets(true), 1000);
  EXPECT_LT(spins_in_1000_packets(false), 20);
  EXPECT_GT(spins_in_1000_packets(true), 850);
}

}  // namespace
}  // namespace verbline::test
