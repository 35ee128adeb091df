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

}  // namespace
}  // namespace verbline::test
