#include <pthread.h>

#include <algorithm>
#include <array>
#include <memory>
#include <thread>
#include <vector>

#include "api/fixture.hpp"

namespace verbline::test {
namespace {

constexpr Access both = Access::remote_write | Access::remote_read;

class Handled : public OnDevice {
 protected:
  Pair pair{device};
  Region<std::int32_t> mine{device, 5000};
  Region<std::int32_t> theirs{device, 5000, both};

  // On a real NIC there is only the refusal to check.
  bool is_refused_by_hardware() {
    if (device.is_soft()) return false;
    EXPECT_TRUE(refused([&] { reduce_on_write(theirs, Reduction::sum); }, "real NIC"));
    EXPECT_TRUE(refused([&] { log_accesses(theirs, 8); }, "real NIC"));
    EXPECT_TRUE(
        refused([&] { set_handler(theirs, [](auto&) { return Outcome::proceed; }); }, "real NIC"));
    return true;
  }

  Status::Code write() { return outcome(pair.near, Write{.from = mine, .to = theirs.remote()}); }
  Status::Code read() { return outcome(pair.near, Read{.from = theirs.remote(), .into = mine}); }
};

TEST_F(Handled, AnswersReadsAndRefusesByThrowing) {
  if (is_refused_by_hardware()) return;
  set_handler(theirs, [&](const RemoteAccess& access) {
    if (access.operation == Operation::write) throw std::runtime_error("not today");
    EXPECT_EQ(access.queue_pair, pair.far.number());
    EXPECT_EQ(access.memory.data(), reinterpret_cast<std::byte*>(theirs.data()));
    std::ranges::fill(access.reply, std::byte{1});
    return Outcome::handled;
  });
  ASSERT_EQ(read(), Status::success);
  EXPECT_EQ(std::ranges::count(mine, 0x01010101), 5000);
  EXPECT_EQ(write(), Status::remote_access);
  EXPECT_EQ(std::ranges::count(theirs, 0), 5000);
}

TEST_F(Handled, ReducesUntilItIsRemoved) {
  if (is_refused_by_hardware()) return;
  std::ranges::fill(mine, -3);
  reduce_on_write(theirs, Reduction::sum);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(write(), Status::success);
  reduce_on_write(theirs, Reduction::min);
  theirs[7] = 1;
  ASSERT_EQ(write(), Status::success);
  EXPECT_EQ(std::ranges::count(theirs, -6), 4999);
  EXPECT_EQ(theirs[7], -3);
  set_handler(theirs, {});
  ASSERT_EQ(write(), Status::success);
  EXPECT_EQ(std::ranges::count(theirs, -3), 5000);
}

TEST_F(Handled, SumsWhatManyThreadsWrite) {
  if (is_refused_by_hardware()) return;
  const Region<Bfloat16> ones(device, 3000);
  const Region<Bfloat16> sums(device, 3000, Access::remote_write);
  std::ranges::fill(ones, Bfloat16::from(0.5F));
  reduce_on_write(sums, Reduction::sum);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Pair own(device);
      for (int i = 0; i < 50; ++i) {
        EXPECT_EQ(outcome(own.near, Write{.from = ones, .to = sums.remote()}), Status::success);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(std::ranges::count(sums, 100.0F, &Bfloat16::value), 3000);
}

TEST_F(Handled, LogsTheLatestAccesses) {
  if (is_refused_by_hardware()) return;
  const auto start = std::chrono::steady_clock::now();
  log_accesses(theirs, 70);
  for (int i = 0; i < 71; ++i) ASSERT_EQ(write(), Status::success);
  ASSERT_EQ(outcome(pair.near, Read{.from = theirs.remote().subspan(3, 2), .into = mine}),
            Status::success);
  std::array<LoggedAccess, 100> room;
  const std::span entries = read_log(theirs, room);
  ASSERT_EQ(entries.size(), 70U);
  EXPECT_EQ(entries.front().sequence, 2U);
  EXPECT_EQ(entries.front().size, theirs.size_bytes());
  const LoggedAccess& last = entries.back();
  EXPECT_EQ(std::tuple(last.sequence, last.operation, last.queue_pair, last.offset, last.size),
            std::tuple(71U, Operation::read, pair.far.number(), 12U, 8U));
  EXPECT_GE(last.time, start);
  EXPECT_TRUE(read_log(theirs, room).empty());
}

TEST_F(Handled, RefusesWhatIsTooLargeToShowWhole) {
  if (is_refused_by_hardware()) return;
  const Region<char> large(device, (16 << 20) + 1, both);
  set_handler(large, [](const RemoteAccess&) { return Outcome::proceed; });
  EXPECT_EQ(outcome(pair.near, Write{.from = large, .to = large.remote()}), Status::remote_access);
}

TEST_F(Handled, IsReleasedOnceAndMayOwnRegions) {
  if (is_refused_by_hardware()) return;
  const auto holding = [](const auto& owned) {
    return [owned](const RemoteAccess&) { return Outcome::proceed; };
  };
  auto owned = std::make_shared<Region<char>>(device, 1);
  EXPECT_TRUE(refused([&] { set_handler(mine, holding(owned)); }, "allows peers nothing"));
  EXPECT_EQ(owned.use_count(), 1);
  set_handler(theirs, holding(owned));
  const std::weak_ptr watched = std::exchange(owned, nullptr);
  EXPECT_FALSE(watched.expired());
  theirs = Region<std::int32_t>(device, 0);
  EXPECT_TRUE(watched.expired());
}

TEST_F(Handled, AHandlersOwnVerbsAreRefused) {
  if (is_refused_by_hardware()) return;
  auto doomed = std::make_unique<Region<char>>(device, 1);
  const char* const doomed_byte = doomed->data();
  set_handler(theirs, [&](const RemoteAccess&) {
    ibv_recv_wr receive{};
    ibv_recv_wr* bad = nullptr;
    ibv_wc entry;
    EXPECT_EQ(ibv_post_recv(pair.far.native(), &receive, &bad), EDEADLK);
    EXPECT_EQ(ibv_poll_cq(pair.far.sends().native(), 1, &entry), -EDEADLK);
    EXPECT_TRUE(refused([&] { Region<char>(device, 1); }, "handler called a verb"));
    doomed.reset();
    return Outcome::proceed;
  });
  EXPECT_EQ(write(), Status::success);
  EXPECT_EQ(doomed, nullptr);
  EXPECT_EQ(*doomed_byte, 0) << "memory that is still registered stays mapped";
}

TEST_F(Handled, AThreadIsNotCancelledInsideAHandler) {
  if (is_refused_by_hardware()) return;
  int state = PTHREAD_CANCEL_ENABLE;
  set_handler(theirs, [&](const RemoteAccess&) {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return Outcome::proceed;
  });
  EXPECT_EQ(write(), Status::success);
  EXPECT_EQ(state, PTHREAD_CANCEL_DISABLE);
}

TEST_F(Handled, RefusesBadSetUp) {
  if (is_refused_by_hardware()) return;
  const RegionHandler any = [](const RemoteAccess&) { return Outcome::proceed; };
  EXPECT_TRUE(refused([&] { set_handler(theirs, any, {Access::remote_atomic}); }, "operations"));
  EXPECT_TRUE(refused([&] { set_handler(Region<char>(device, 0), any); }, "no region"));
  EXPECT_TRUE(refused([&] { log_accesses(theirs, 0); }, "cannot hold"));
  EXPECT_TRUE(refused([&] { read_log(theirs, {}); }, "no access log"));
  EXPECT_EQ(verblinedv_reduce_on_write(theirs.native(), 3, VERBLINEDV_FLOAT), EINVAL);
  EXPECT_EQ(verblinedv_reduce_on_write(theirs.native(), VERBLINEDV_SUM, 11), EINVAL);
}

}  // namespace
}  // namespace verbline::test
