// Packets that leave together: large frames, and posts that wait to fill a batch.
#include <gtest/gtest.h>

#include "transport/rig.hpp"

namespace verbline::test {
namespace {

constexpr std::uint32_t large = 16 << 10;

struct LargeFrames : Rig, testing::Test {
  LargeFrames() : Rig(true, true) {
    a.link.offered_shortcut = {128 << 10, large};
    wire.fate = [this](Datagram& datagram) {
      largest = std::max(largest, datagram.bytes.size());
      return std::vector{Wire::latency};
    };
  }

  std::size_t largest = 0;
};

TEST_F(LargeFrames, CarryEveryKindOfMessageWhole) {
  connect({.psn = 0xfffffa});
  run_for(1ms);
  for (const std::uint32_t size : {1025U, large, large + 1, 5 * large - 3}) {
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
      const std::size_t from = size + opcode;
      ibv_send_wr message = request(opcode, b);
      message.imm_data = size;
      a.post(message, {a.segment(from, 700), a.segment(from + 700, size - 700)});
      // The first attempt finds no receive.
      run_for(100us);
      b.post_receive(0, {b.segment(0, size)});
      const ibv_wc arrival = next(b.received);
      EXPECT_EQ(arrival.byte_len, size);
      EXPECT_EQ(arrival.imm_data, size);
      ASSERT_EQ(next(a.sent).status, IBV_WC_SUCCESS);
      EXPECT_TRUE(b.bytes(0, size) == a.bytes(from, size));
    }
  }
  EXPECT_GT(largest, large);
}

TEST_F(LargeFrames, StillShowThatTheEndsDifferInTheirMtu) {
  for (Host* host : {&a, &b}) host->qp = &host->engine.create_queue_pair(host->config(IBV_QPT_RC));
  connect_one(a, b, {.mtu = IBV_MTU_4096});
  connect_one(b, a, {.mtu = IBV_MTU_1024});
  run_for(1ms);
  a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, large)});
  EXPECT_EQ(next(a.sent).status, IBV_WC_REM_INV_REQ_ERR);
}

TEST(Batches, ALongMessageBehindManyPiecesStaysWithinTheBurst) {
  Rig rig(true, true);
  rig.a.link.offered_shortcut = {.window_bytes = 512 << 10};
  QueuePairConfig config = rig.a.config(IBV_QPT_RC);
  config.capacity.max_send_sge = max_segments;
  rig.a.qp = &rig.a.engine.create_queue_pair(config);
  rig.connect();
  rig.run_for(1ms);
  for (int i = 0; i < 6; ++i) {
    rig.a.post(request(IBV_WR_RDMA_WRITE, rig.b), std::vector(30, rig.a.segment(0, 1)));
  }
  rig.a.post(request(IBV_WR_RDMA_WRITE, rig.b), {rig.a.segment(0, 100000)});
  rig.a.engine.transmit(rig.now);
  // A burst has room for 224 pieces, and 180 are taken.
  EXPECT_LE(rig.a.qp->endpoint().counters.bytes_sent, 180 + 44 * 1024);
  for (int i = 0; i < 7; ++i) ASSERT_EQ(rig.next(rig.a.sent).status, IBV_WC_SUCCESS);
  EXPECT_TRUE(rig.b.bytes(0, 100000) == rig.a.bytes(0, 100000));
}

TEST(Batches, ThePostedTailWaitsForCompanyOnlyBehindPacketsInFlight) {
  Rig rig(true, true);
  rig.a.link.offered_shortcut = {.window_bytes = 512 << 10};
  rig.connect({.mtu = IBV_MTU_4096});
  rig.run_for(1ms);
  const std::uint64_t& sent = rig.a.qp->endpoint().counters.bytes_sent;
  const auto post = [&](std::uint32_t size) {
    rig.a.post(request(IBV_WR_RDMA_WRITE, rig.b), {rig.a.segment(0, size)});
    rig.a.engine.transmit_batches(rig.now);
  };
  post(17 * 4096);
  EXPECT_EQ(sent, 17 * 4096);
  post(17 * 4096);
  EXPECT_EQ(sent, 33 * 4096);
  rig.a.engine.poll(rig.now);
  EXPECT_EQ(sent, 34 * 4096);
}

TEST(Batches, ARareSignalEndsOne) {
  Rig rig(true, true);
  QueuePairConfig config = rig.a.config(IBV_QPT_RC);
  config.signal_all = false;
  rig.a.qp = &rig.a.engine.create_queue_pair(config);
  rig.connect();
  const auto waits_after = [&](int unsignaled) {
    ibv_send_wr write = request(IBV_WR_RDMA_WRITE, rig.b);
    for (int i = 0; i <= unsignaled; ++i) {
      write.send_flags = i == unsignaled ? IBV_SEND_SIGNALED : 0;
      rig.a.post(write, {});
    }
    const bool waits = rig.a.engine.posts_can_wait(true);
    rig.a.engine.transmit(rig.now);
    return waits;
  };
  EXPECT_FALSE(waits_after(0)) << "the queue pair was idle";
  EXPECT_TRUE(waits_after(3));
  EXPECT_FALSE(waits_after(40));
}

TEST(Batches, OnlySmallUnreliablePostsInALongRunWait) {
  Rig rig(true, true);
  rig.connect({}, IBV_QPT_UC);
  const auto may_wait = [&](std::uint32_t size, bool in_long_run) {
    rig.a.post(request(IBV_WR_RDMA_WRITE, rig.b), {rig.a.segment(0, size)});
    const bool waits = rig.a.engine.posts_can_wait(in_long_run);
    rig.a.engine.transmit_batches(rig.now);
    EXPECT_EQ(rig.a.qp->unfinished_sends(), 0);
    return waits;
  };
  EXPECT_FALSE(may_wait(8, false));
  EXPECT_TRUE(may_wait(8, true));
  EXPECT_FALSE(may_wait(4096, true));
}

}  // namespace
}  // namespace verbline::test
