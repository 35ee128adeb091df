#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "link/link.hpp"
#include "transport/congestion/controller.hpp"
#include "transport/congestion/path_set.hpp"

namespace verbline {
namespace {

constexpr std::size_t packet = 4096;
constexpr std::size_t max_window = 4 << 20;
constexpr Duration base = 100us;

// A sender that always has more to send, driven one round trip at a time.
struct Sender {
  struct Conditions {
    Duration round_trip = base;
    double marks = 0;
    double loss = 0;
    bool window_full = true;
  };

  explicit Sender(Congestion algorithm = Congestion::window, Duration host_jitter = {})
      : round_trip(host_jitter), controller(make_controller(algorithm, round_trip, max_window)) {
    round_trip.add(base, now);
  }

  std::size_t window() const { return controller->window(); }
  Duration gap() const { return controller->on_sent(packet, true, now); }

  void run(int rounds, const Conditions& conditions) {
    for (int i = 0; i < rounds; ++i) {
      const auto bytes = static_cast<double>(window());
      controller->on_sent(packet, conditions.window_full, now);
      now += 2 * std::max(conditions.round_trip, round_trip.smoothed());
      round_trip.add(conditions.round_trip, now);
      controller->on_feedback(
          {.delivered_bytes = static_cast<std::size_t>(bytes * (1 - conditions.loss)),
           .marked_bytes = static_cast<std::size_t>(bytes * conditions.marks),
           .lost_bytes = static_cast<std::size_t>(bytes * conditions.loss),
           .lost_sent = now - conditions.round_trip,
           .packet_bytes = packet,
           .round_trip = conditions.round_trip},
          now);
    }
  }

  Instant now{1s};
  RoundTrip round_trip;
  std::unique_ptr<Controller> controller;
};

TEST(RoundTrip, AnOldMinimumExpires) {
  RoundTrip round_trip({});
  round_trip.add(10us, Instant(1s));
  round_trip.add(50us, Instant(12s));
  EXPECT_EQ(round_trip.base(), 10us);
  round_trip.add(50us, Instant(23s));
  EXPECT_EQ(round_trip.base(), 50us);
}

TEST(WindowController, GrowsOnlyWhileTheWindowIsWhatLimits) {
  Sender sender;
  const std::size_t initial = sender.window();
  sender.run(30, {.window_full = false});
  EXPECT_EQ(sender.window(), initial);
  sender.run(30, {});
  EXPECT_EQ(sender.window(), max_window);
}

TEST(WindowController, LossInALongQueueMarksAndHeavyLossEachShrinkIt) {
  for (const Sender::Conditions& conditions :
       {Sender::Conditions{.round_trip = 4 * base, .loss = 0.01}, {.marks = 0.9}, {.loss = 0.4}}) {
    Sender sender;
    sender.run(30, {});
    sender.run(20, conditions);
    EXPECT_LT(sender.window(), max_window / 8);
  }
}

TEST(WindowController, RandomLossAndAFewMarksDoNot) {
  Sender sender;
  sender.run(300, {.marks = 0.1, .loss = 0.1});
  EXPECT_EQ(sender.window(), max_window);
}

TEST(WindowController, TheHostsOwnDelayIsNoQueueThatRandomLossCouldComeFrom) {
  Sender sender(Congestion::window, LinkProperties().host_jitter);
  sender.run(300, {.round_trip = base + 40us, .loss = 0.01});
  EXPECT_EQ(sender.window(), max_window);
}

TEST(WindowController, OnlyLossBeyondThatOfAShortQueueIsCongestion) {
  for (const double loss : {0.02, 0.05}) {
    Sender sender;
    sender.run(300, {.loss = 0.02});
    sender.run(10, {.round_trip = 4 * base, .loss = loss});
    EXPECT_EQ(sender.window() == max_window, loss == 0.02);
  }
}

TEST(WindowController, BuildsNoQueueThatAQueuePairWouldTimeOutIn) {
  Sender sender;
  const std::size_t initial = sender.window();
  sender.run(20, {.round_trip = 150ms});
  EXPECT_EQ(sender.window(), initial);
}

TEST(WindowController, LosingAWholeWindowActsBeforeAnyRoundTripIsMeasured) {
  Sender sender;
  sender.controller->on_feedback({.lost_bytes = sender.window()}, sender.now);
  EXPECT_LE(sender.window(), packet);
}

TEST(WindowController, PacesAWindowOfLessThanAPacket) {
  Sender sender;
  EXPECT_EQ(sender.gap(), 0us);
  sender.run(60, {.round_trip = 20 * base, .marks = 1});
  EXPECT_LT(sender.window(), packet);
  EXPECT_GT(sender.gap(), sender.round_trip.smoothed());
}

TEST(WindowController, TwoSendersThatSeeTheSameMarksConverge) {
  Sender large;
  Sender small;
  large.run(30, {});
  small.run(30, {.marks = 1});
  for (Sender* sender : {&large, &small}) sender->run(150, {.marks = 0.5});
  EXPECT_NEAR(static_cast<double>(large.window()) / static_cast<double>(small.window()), 1, 0.05);
}

TEST(Dcqcn, CutsItsRateOnceAPeriodAndRecoversInSilence) {
  Sender sender(Congestion::dcqcn);
  EXPECT_EQ(sender.gap(), 0us);
  sender.controller->on_notification(sender.now);
  const Duration first = sender.gap();
  EXPECT_GT(first, 0us);
  sender.controller->on_notification(sender.now + 1us);
  EXPECT_EQ(sender.gap(), first);
  sender.now += base;
  sender.controller->on_notification(sender.now);
  EXPECT_GT(sender.gap(), first);
  sender.now += 1s;
  EXPECT_EQ(sender.gap(), 0us);
}

TEST(Dcqcn, TakesAnyLossForCongestion) {
  Sender sender(Congestion::dcqcn);
  sender.run(30, {});
  sender.run(2, {.loss = 0.001});
  EXPECT_NEAR(static_cast<double>(sender.window()), 0.7 * 0.7 * max_window, 2);
}

enum class Fate { clean, slow, lost };

// Sends windows of 32 packets, and returns the share that took one of the first 16 ports of 64.
double share_of_first_quarter(PathSet& paths, Instant& now, int rounds, Fate fate) {
  int count = 0;
  for (int round = 0; round < rounds; ++round) {
    std::array<std::uint8_t, 32> sent{};
    for (std::uint8_t& path : sent) path = paths.spray(now);
    now += base;
    for (const std::uint8_t path : sent) {
      count += path < 16 ? 1 : 0;
      if (path < 16 && fate == Fate::lost) {
        paths.on_lost(path, base, now);
      } else {
        paths.on_delivered(path, path >= 16 || fate == Fate::clean, now);
      }
    }
  }
  return count / (32.0 * rounds);
}

TEST(PathSet, LeavesDeadPortsAndTakesThemBack) {
  PathSet paths(64, 1);
  Instant now{1s};
  EXPECT_LT(share_of_first_quarter(paths, now, 500, Fate::lost), 0.02);
  EXPECT_GE(paths.steady(), 16);
  now += 1s;
  EXPECT_NEAR(share_of_first_quarter(paths, now, 1000, Fate::clean), 0.25, 0.08);
}

TEST(PathSet, LeavesSlowPortsByDegrees) {
  PathSet paths(64, 1);
  Instant now{1s};
  // One round is too few packets to tell a share by, so many senders are summed.
  double at_first = 0;
  double next = 0;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    PathSet own(64, seed);
    at_first += share_of_first_quarter(own, now, 1, Fate::slow);
    next += share_of_first_quarter(own, now, 1, Fate::slow);
  }
  EXPECT_GT(next, 0.8 * at_first);
  EXPECT_LT(share_of_first_quarter(paths, now, 1000, Fate::slow), 0.13);
}

TEST(PathSet, ReusesTheLatestCleanPortFirst) {
  PathSet paths(64, 1);
  for (const std::uint8_t path : std::array<std::uint8_t, 3>{3, 7, 9}) {
    paths.on_delivered(path, true, {});
  }
  paths.on_lost(9, base, {});
  EXPECT_EQ(paths.proven({}), 7);
  EXPECT_EQ(paths.proven({}), 3);
}

TEST(PathSet, LossEverywhereRetiresNothing) {
  PathSet paths(8, 1);
  const Instant now{1s};
  for (int i = 0; i < 32; ++i) paths.on_lost(static_cast<std::uint8_t>(i % 8), base, now);
  std::set<std::uint8_t> used;
  for (int i = 0; i < 200; ++i) used.insert(paths.spray(now));
  EXPECT_EQ(used.size(), 8U);
}

}  // namespace
}  // namespace verbline
