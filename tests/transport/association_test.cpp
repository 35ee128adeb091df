// What an association does about its path: MTUs, NAT, several interfaces and changing addresses.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "transport/middleboxes.hpp"
#include "wire/cm_message.hpp"

namespace verbline::test {
namespace {

const std::vector<Duration> lost;
const std::vector<Duration> delivered{Wire::latency};
// What perftest asks for: half a second in all.
constexpr Options usual{.timeout = 14};

class Associations : public Rig, public testing::Test {
 protected:
  Associations() : Rig(true, true) {}

  void establish(const Options& options = usual) {
    connect(options);
    run_for(20ms);
  }

  // Returns how long it took.
  Duration transfer(Host& from, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE,
                    std::uint32_t size = 300000) {
    Host& to = &from == &a ? b : a;
    const Instant start = now;
    const std::size_t offset = 1 + from.random.below(1000);
    from.post(request(opcode, to), {from.segment(offset, size)});
    EXPECT_EQ(next(from.sent, 10s).status, IBV_WC_SUCCESS);
    EXPECT_TRUE(from.bytes(offset, size) == to.bytes(0, size));
    return now - start;
  }

  void every_way() {
    for (Host* from : {&b, &a}) {
      for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
        transfer(*from, opcode);
    }
  }

  // Drops what exceeds this IP MTU, with no word to the sender, and notes the size of data frames.
  void limit_mtu(std::size_t mtu) {
    wire.fate = [this, mtu](Datagram& datagram) {
      if (datagram.bytes.size() + 32 > mtu) return lost;
      if (datagram.is(wire::FrameKind::data)) sizes.insert(datagram.bytes.size() + 32);
      return delivered;
    };
  }

  std::size_t largest_in_a_transfer() {
    sizes.clear();
    transfer(a);
    return *sizes.rbegin();
  }

  void let_addresses_change() {
    wire.fate = [this](Datagram& datagram) {
      return has_both_addresses(*this, datagram) ? delivered : lost;
    };
  }

  void put_a_behind_nat() {
    wire.fate = [this](Datagram& datagram) { return nat.passes(datagram) ? delivered : lost; };
  }

  // Each interface sends so many bytes a microsecond, and queues without end.
  void limit_rates(double first, double second) {
    add_second_interfaces(*this);
    wire.fate = [this, rates = std::array{first, second}](Datagram& datagram) {
      const bool is_second = is_on_second_interface(datagram);
      if (cut[is_second]) return lost;
      Instant& free_at = busy_until[datagram.route.source];
      free_at = std::max(free_at, now) +
                from_seconds(static_cast<double>(datagram.bytes.size()) / rates[is_second] / 1e6);
      if (datagram.is(wire::FrameKind::data)) data_bytes[is_second] += datagram.bytes.size();
      return std::vector{free_at - now + Wire::latency};
    };
  }

  // Keeps 2 MB posted, and returns the time for 20 MB.
  Duration stream() {
    const Instant start = now;
    for (int i = 0; i < 100 + 10; ++i) {
      if (i < 100) a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, 200000)});
      if (i >= 10) {
        EXPECT_EQ(next(a.sent, 10s).status, IBV_WC_SUCCESS);
      }
    }
    EXPECT_TRUE(a.bytes(0, 200000) == b.bytes(0, 200000));
    return now - start;
  }

  Nat nat{a.address};
  std::multiset<std::size_t> sizes;
  std::map<Address, Instant> busy_until;
  std::array<bool, 2> cut{};
  std::array<std::size_t, 2> data_bytes{};
};

TEST_F(Associations, FramesAreFullWhateverThePathMtuOfTheQueuePair) {
  limit_mtu(1500);
  establish({.mtu = IBV_MTU_256});
  EXPECT_EQ(largest_in_a_transfer(), 1500);
  EXPECT_LT(sizes.size(), 300000 / 1380);
}

TEST_F(Associations, SmallMessagesOfManyQueuePairsShareFrames) {
  std::vector<QueuePair*> senders;
  for (int i = 0; i < 20; ++i) {
    a.qp = b.qp = nullptr;
    establish();
    senders.push_back(a.qp);
  }
  EXPECT_EQ(a.engine.statistics().peers.size(), 1);
  limit_mtu(1500);
  for (QueuePair* sender : senders) {
    a.qp = sender;
    a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, 8)});
  }
  for (int i = 0; i < 20; ++i) ASSERT_EQ(next(a.sent).status, IBV_WC_SUCCESS);
  EXPECT_EQ(sizes.size(), 2) << "one each way";
}

TEST_F(Associations, ASilentNarrowPathIsMeasured) {
  for (Host* host : {&a, &b}) host->link.properties().mtu = 9000;
  limit_mtu(1420);
  establish({.mtu = IBV_MTU_4096, .timeout = 14});
  EXPECT_EQ(largest_in_a_transfer(), 1420);
}

TEST_F(Associations, APathThatNarrowsSlowsATransferAndIsUsedWhenItWidens) {
  establish();
  for (const std::size_t mtu : {1300, 700}) {
    limit_mtu(mtu);
    every_way();
    EXPECT_GT(largest_in_a_transfer(), mtu - 8);
  }
  limit_mtu(1500);
  run_for(6s);
  transfer(a);
  EXPECT_EQ(largest_in_a_transfer(), 1500);
  EXPECT_EQ(a.count(Counter::timeouts), 0);
}

TEST_F(Associations, AClientBehindNatIsReachedThroughOneMapping) {
  put_a_behind_nat();
  connect(usual);
  every_way();
  EXPECT_EQ(nat.mapping_count(), 1);
}

TEST_F(Associations, AServerThatIsReadyLateStillReachesItsClient) {
  put_a_behind_nat();
  for (Host* host : {&a, &b}) host->qp = &host->engine.create_queue_pair(host->config(IBV_QPT_RC));
  connect_one(a, b, usual);
  run_for(5s);
  connect_one(b, a, usual);
  transfer(b);
}

TEST_F(Associations, AMappingThatChangesOrIdlesOutIsSurvived) {
  put_a_behind_nat();
  establish();
  for (const Duration idle : {0ms, 300ms, 100500ms}) {
    for (Host* first : {&a, &b}) {
      run_for(idle);
      nat.forget_mappings();
      transfer(*first);
      every_way();
    }
  }
  nat.outside = *Address::parse("198.18.0.253");
  every_way();
}

TEST_F(Associations, AStrangersCopyOfAFrameDrawsNoData) {
  establish();
  const Address stranger = *Address::parse("198.18.0.66");
  std::size_t challenges = 0;
  wire.fate = [&](Datagram& datagram) {
    if (datagram.route.destination == stranger) {
      EXPECT_TRUE(datagram.is(wire::FrameKind::challenge));
      challenges += datagram.bytes.size();
    } else if (datagram.route.source == a.address && datagram.is(wire::FrameKind::data)) {
      Datagram copy = datagram;
      copy.route.source = stranger;
      copy.bytes[12] |= wire::FrameHeader::from_home;
      wire.inbound[b.address].emplace(now, copy);
    }
    return delivered;
  };
  every_way();
  run_for(1min);
  EXPECT_GT(challenges, 0);
  EXPECT_LE(challenges, multipath::Pairs::max_count * 12 * 44);
}

TEST_F(Associations, EitherEndMayChangeItsAddressWhicheverIsSending) {
  let_addresses_change();
  establish();
  std::uint8_t serial = 10;
  for (Host* moving : {&a, &b}) {
    for (Host* sending : {&a, &b}) {
      every_way();
      Address next_address = moving->address;
      next_address.bytes[15] = ++serial;
      moving->interfaces.addresses.clear();
      moving->add_address(next_address);
      EXPECT_LT(transfer(*sending), 200ms);
    }
  }
}

TEST_F(Associations, ANewAddressMayComeLongAfterTheOldOneHasGone) {
  let_addresses_change();
  establish();
  transfer(a);
  run_for(5s);
  a.interfaces.addresses.clear();
  a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, 8)});
  run_for(100ms);
  a.add_address(*Address::parse("198.18.0.77"));
  EXPECT_EQ(next(a.sent, 10s).status, IBV_WC_SUCCESS);
}

TEST_F(Associations, RdmaCmReachesAPeerThatHasMovedFromAnEndThatOnlyReceives) {
  std::size_t forwarded = 0;
  wire.fate = [&](Datagram& datagram) {
    if (!has_both_addresses(*this, datagram)) return lost;
    forwarded += datagram.is(wire::FrameKind::management) ? 1 : 0;
    return delivered;
  };
  establish();
  transfer(a);
  run_for(1s);
  a.interfaces.addresses.clear();
  a.add_address(*Address::parse("198.18.0.77"));
  transfer(a);
  const wire::CmMessage goodbye{.kind = wire::CmKind::dreq, .remote_id = a.qp->endpoint().qpn << 8};
  b.engine.management().send_datagram(b.qp->endpoint().route, goodbye.serialize());
  b.engine.transmit(now);
  run_for(1ms);
  EXPECT_EQ(forwarded, 1);
}

TEST(SendStream, AResendThatIsLostAgainGoesBeforeLaterOnes) {
  multipath::BlockPool pool(1);
  multipath::SendStream stream(pool, 0);
  for (const std::uint64_t offset : {800, 1600, 0, 8}) stream.on_lost({offset, 8});
  std::vector<std::pair<std::uint64_t, std::size_t>> taken;
  while (stream.has_lost()) {
    const multipath::Range range = stream.take_lost(100);
    taken.emplace_back(range.offset, range.size);
  }
  EXPECT_EQ(taken, (decltype(taken){{0, 16}, {800, 8}, {1600, 8}}));
}

TEST_F(Associations, TwoInterfacesCarryTwiceAsMuch) {
  limit_rates(60, 60);
  establish();
  stream();
  EXPECT_LT(seconds_in(stream()), 20e6 / (2 * 60e6 * 0.9));
}

TEST_F(Associations, ACutInterfaceIsLeftAtOnceAndUsedAgainOnceMended) {
  limit_rates(60, 60);
  establish();
  for (const bool which : {false, true}) {
    stream();
    cut[which] = true;
    EXPECT_LT(seconds_in(stream()), 20e6 / (60e6 * 0.9) + 0.05);
    cut[which] = false;
    stream();
    data_bytes = {};
    stream();
    EXPECT_GT(data_bytes[which], 8e6);
  }
  EXPECT_EQ(a.count(Counter::timeouts), 0);
}

TEST_F(Associations, ASlowSecondInterfaceCostsNothing) {
  limit_rates(120, 1.2);
  establish();
  for (int round = 0; round < 3; ++round)
    EXPECT_LT(seconds_in(stream()), 20e6 / (120e6 * 0.95)) << round;
}

TEST_F(Associations, AnAddressThatNeverAnswersGetsOnlyAFewChallenges) {
  add_second_interfaces(*this);
  std::size_t challenges = 0;
  wire.fate = [&](Datagram& datagram) {
    if (!is_on_second_interface(datagram)) return delivered;
    EXPECT_TRUE(datagram.is(wire::FrameKind::challenge));
    ++challenges;
    return lost;
  };
  establish();
  stream();
  run_for(1min);
  EXPECT_GT(challenges, 0);
  EXPECT_LE(challenges, 2 * 12);
}

TEST_F(Associations, ALongPathHoldsMoreThanTheReceiversBuffer) {
  wire.fate = [](Datagram&) { return std::vector<Duration>{10ms}; };
  connect(usual);
  run_for(1s);
  for (int i = 0; i < 200; ++i) a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, 500000)});
  std::size_t most = 0;
  run_until(
      [&] {
        return (most = std::max(most, network_of(*a.qp).association()->in_flight())) > 8 << 20;
      },
      2s);
  EXPECT_GT(most, 8 << 20);
}

TEST_F(Associations, AnEndThatHasForgottenItsAssociationAgreesOnANewOne) {
  establish();
  transfer(a);
  for (Host* forgetting : {&a, &b}) {
    forgetting->engine.destroy_queue_pair(*forgetting->qp);
    run_for(1min);
    a.qp = b.qp = nullptr;
    establish();
    EXPECT_TRUE(mode_of(*a.qp) == Mode::extended && mode_of(*b.qp) == Mode::extended);
    every_way();
  }
}

TEST_F(Associations, ARequestThatHasFailedIsNotDeliveredLater) {
  establish({});
  const std::vector before = b.bytes(0, 100000);
  wire.fate = [](Datagram&) { return lost; };
  for (const std::uint32_t size : {8, 100000})
    a.post(request(IBV_WR_RDMA_WRITE, b), {a.segment(0, size)});
  EXPECT_EQ(next(a.sent).status, IBV_WC_RETRY_EXC_ERR);
  wire.fate = nullptr;
  run_for(1min);
  EXPECT_TRUE(b.bytes(0, 100000) == before);
  a.qp = b.qp = nullptr;
  while (!a.sent.empty()) a.sent.pop();
  establish();
  every_way();
}

TEST_F(Associations, AQueuePairDoesNotTimeOutWhileOthersFillTheLink) {
  limit_rates(10, 10);
  cut[1] = true;
  std::vector<QueuePair*> all;
  for (int i = 0; i < 30; ++i) {
    a.qp = b.qp = nullptr;
    establish({.timeout = 12, .retry_count = 1});
    all.push_back(a.qp);
  }
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    for (QueuePair* each : all) {
      a.qp = each;
      a.post(request(opcode, b), {a.segment(0, 100000)});
    }
    for (std::size_t i = 0; i < all.size(); ++i)
      ASSERT_EQ(next(a.sent, 10s).status, IBV_WC_SUCCESS) << opcode;
  }
}

}  // namespace
}  // namespace verbline::test
