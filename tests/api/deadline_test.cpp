#include <verbline/verblinedv.h>

#include <algorithm>
#include <numeric>

#include "api/fixture.hpp"

namespace verbline::test {
namespace {

static_assert(!std::is_default_constructible_v<Timeout>);
static_assert(Timeout(std::chrono::hours::max()).span == forever && Timeout(-1s).span == 0s &&
              Timeout(3ms).span == 3ms && Timeout(forever).span == forever);

using Deadlines = OnDevice;

TEST_F(Deadlines, AReceiveSaysWhatArrivedByItsTimeout) {
  if (!device.is_soft()) {
    EXPECT_TRUE(refused([&] { QueuePair(device, {.deadline_depth = 1}); }, "real NIC"));
    return;
  }
  Pair pair(device, {.deadline_depth = 2});
  const Region<std::uint32_t> source(device, 5000);
  const Region<std::uint32_t> target(device, 5000, Access::remote_write);
  const Region<ByteRange> arrived(device, 16);
  std::iota(source.begin(), source.end(), 1);

  pair.far.post(DeadlineReceive{.into = target, .arrived = arrived, .timeout = patience, .id = 4})
      .or_throw();
  pair.near.post(DeadlineWrite{.from = source, .to = target.remote(), .timeout = forever})
      .or_throw();
  const auto whole = pair.far.receives().wait(patience).or_throw();
  EXPECT_EQ(whole.operation(), Operation::deadline_receive);
  EXPECT_TRUE(whole.id() == 4 && whole.size() == 20000 && whole.range_count() == 1);
  EXPECT_TRUE(std::ranges::equal(source, target));
  EXPECT_EQ(pair.near.sends().wait(patience).or_throw().size(), 20000U);

  // Only a part is written. A stalled machine may miss one timeout, so it is tried with longer
  // ones.
  std::uint32_t size = 0;
  for (auto timeout = 20ms; size == 0 && timeout < patience; timeout *= 4) {
    pair.far.post(DeadlineReceive{.into = target, .arrived = arrived, .timeout = timeout})
        .or_throw();
    pair.near.post(DeadlineWrite{source.first(10), target.remote().subspan(100), patience})
        .or_throw();
    size = pair.far.receives().wait(patience).or_throw().size();
    pair.near.sends().wait(patience).or_throw();
  }
  EXPECT_TRUE(size == 40 && arrived[0].offset == 400 && arrived[0].length == 40);
  EXPECT_TRUE(target[99] == 100 && target[100] == 1 && target[110] == 111);

  EXPECT_EQ(pair.near.post(DeadlineWrite{source, target.remote().first(1), 1s}), Status::too_long);
  EXPECT_EQ(pair.near.post(DeadlineWrite{target, source.remote(), 1s}), Status::not_permitted);
  EXPECT_EQ(pair.far.post(DeadlineReceive{target, arrived.subspan(17), 1s}), Status::out_of_range);
  EXPECT_EQ(pair.far.post(DeadlineReceive{target, {}, 1s}), Status::unsupported);
}

TEST_F(Deadlines, AnEndWithoutThemRefuses) {
  QueuePair plain(device);
  const Region<int> memory(device, 1, Access::remote_write);
  const DeadlineWrite write{memory, memory.remote(), patience};
  const verblinedv_deadline_write native{};
  EXPECT_EQ(plain.post(write), Status::unsupported);
  EXPECT_EQ(verblinedv_post_deadline_write(plain.native(), &native),
            device.is_soft() ? EINVAL : EOPNOTSUPP);
  EXPECT_EQ(verblinedv_post_deadline_recv(plain.native(), nullptr), EINVAL);
  EXPECT_TRUE(refused([&] { QueuePair(device, {.deadline_depth = 1U << 20}); }, "deadline_depth"));
  if (!device.is_soft()) return;

  QueuePair eager(device, {.deadline_depth = 1});
  EXPECT_EQ(eager.post(write), Status::not_connected);
  eager.connect(plain.endpoint());
  eager.post(write).or_throw();
  plain.connect(eager.endpoint());
  EXPECT_EQ(eager.sends().wait(patience).status(), Status::not_agreed);
  EXPECT_EQ(eager.post(write), Status::not_agreed);
  EXPECT_EQ(outcome(eager, Write{.from = memory, .to = memory.remote()}), Status::success);
}

}  // namespace
}  // namespace verbline::test
