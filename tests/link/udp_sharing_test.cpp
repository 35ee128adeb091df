#include <sys/mman.h>

#include <atomic>
#include <set>

#include "base/failure.hpp"
#include "link/rig.hpp"

namespace verbline::testing {
namespace {

constexpr const char* shared = "127.0.0.1";
constexpr const char* outside = "127.0.0.2";
constexpr Mailbox some_port = 0x1'0000'1c06;

// Links in one process share an address just as processes do. One that is not polled is as good as
// stopped, and one that is destroyed as good as killed.
class UdpSharing : public InNamespace {
 protected:
  // Sends on many paths, since a stale program leaves the choice to a hash of the ports.
  static Burst spray(std::uint8_t block) {
    Burst burst;
    for (std::uint8_t path = 0; path < 16; ++path) {
      burst.add(route(outside, shared), block).route.path = path;
    }
    return burst;
  }

  static bool reaches_directly(Member& sender, Member& target, std::uint8_t block) {
    target.arrivals.clear();
    spray(block).send(*sender.link);
    settle({&target});
    return std::ranges::count(target.arrivals, false, &Arrival::forwarded) == 16;
  }

  static bool reaches_directly(Member& sender, Member& target) {
    return reaches_directly(sender, target, target.block);
  }
};

TEST_F(UdpSharing, AProcessJoinsWhileTheOthersAreStopped) {
  Member sender(outside);
  Member a(shared);
  Member b(shared);
  Member c(shared);
  for (Member* member : {&c, &b, &a}) EXPECT_TRUE(reaches_directly(sender, *member));
  EXPECT_EQ(a.link->deadline(), never);
}

TEST_F(UdpSharing, EachBlockIsServedOnEachAddress) {
  Member sender(outside);
  Member a(shared);
  Member b("127.0.0.3");
  const std::uint8_t before = b.link->claim_qpn_block();
  b.link->listen(address(shared));
  const std::uint8_t after = b.link->claim_qpn_block();
  for (const std::uint8_t block : {b.block, before, after}) {
    EXPECT_TRUE(reaches_directly(sender, b, block));
  }
  EXPECT_TRUE(reaches_directly(sender, a));
}

TEST_F(UdpSharing, NothingIsLostWhileTheKernelRenumbersTheSockets) {
  Member sender(outside);
  std::optional<Member> first(shared);
  Member middle(shared);
  Member last(shared);
  settle({&*first, &middle, &last});
  first.reset();
  spray(last.block).send(*sender.link);
  EXPECT_TRUE(run_until({&middle, &last}, [&] { return last.arrivals.size() == 16; }));
  EXPECT_TRUE(middle.arrivals.empty());
  EXPECT_TRUE(run_until({&middle, &last}, [&] { return reaches_directly(sender, last); }));
  EXPECT_TRUE(run_until({&middle, &last}, [&] { return reaches_directly(sender, middle); }));
}

TEST_F(UdpSharing, SteeringHealsEvenIfAStoppedProcessGetsThePackets) {
  Member sender(outside);
  std::optional<Member> first(shared);
  const Member stopped(shared);
  Member last(shared);
  settle({&last});
  first.reset();
  EXPECT_TRUE(run_until({&last}, [&] { return reaches_directly(sender, last); }));
}

TEST_F(UdpSharing, ANewcomerIsNotMisledByAStaleSeat) {
  Member sender(outside);
  std::optional<Member> first(shared);
  Member moved(shared);
  first.reset();
  Member newcomer(shared);
  settle({&newcomer});
  EXPECT_TRUE(reaches_directly(sender, newcomer));
  settle({&moved});
  EXPECT_TRUE(reaches_directly(sender, moved));
}

TEST_F(UdpSharing, ANewOwnerOfABlockGetsNothingStale) {
  Member sender(outside);
  Member other(shared);
  std::optional<Member> old_owner(shared);
  const std::uint8_t block = old_owner->block;
  spray(block).send(*sender.link);
  old_owner.reset();
  spray(block).send(*sender.link);
  ASSERT_TRUE(run_until({&other}, [&] { return other.count(LinkCounter::drop_not_for_us) == 16; }));
  ASSERT_TRUE(other.link->claim(block));
  EXPECT_TRUE(reaches_directly(sender, other, block));
}

// Receive offload merges the packets of a flow, whatever their queue pairs.
TEST_F(UdpSharing, AMergedMessageIsSplitAmongItsOwners) {
  Member a(shared);
  Member b(shared);
  Burst burst;
  for (int i = 0; i < 8; ++i) burst.add(route(outside, shared), i % 2 == 0 ? a.block : b.block);
  Buffer merged;
  for (std::uint8_t i = 0; i < 8; ++i) {
    Buffer datagram = burst.bytes(i);
    datagram.resize(datagram.size() + wire::icrc_size);
    seal(datagram, route(outside, shared), 50000, i);
    merged.insert(merged.end(), datagram.begin(), datagram.end());
  }
  const Descriptor peer = plain_socket(address(outside), 50000);
  const int segment_size = static_cast<int>(merged.size() / 8);
  setsockopt(peer.get(), IPPROTO_UDP, UDP_SEGMENT, &segment_size, sizeof segment_size);
  send_raw(peer, address(shared), merged);

  ASSERT_TRUE(run_until({&a, &b}, [&] { return a.arrivals.size() + b.arrivals.size() == 8; }));
  for (std::size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(a.arrivals.at(i).copy, burst.bytes(2 * i));
    EXPECT_EQ(b.arrivals.at(i).copy, burst.bytes(2 * i + 1));
    EXPECT_TRUE(b.arrivals[i].forwarded);
  }
}

TEST_F(UdpSharing, ManagementDatagramsGoToTheProcessTheyName) {
  Member sender(outside);
  Member a(shared);
  Member b(shared);
  const auto send = [&](int management_class, int attribute, std::size_t field, int block) {
    Burst burst;
    for (int i = 0; i < 40; ++i) {
      burst.add(route(outside, shared), 0, 8 + 256, 0x64);
      const MutableBytes mad = MutableBytes(burst.payload(i)).subspan(8);
      std::ranges::fill(mad, 0);
      mad[1] = management_class;
      mad[17] = attribute;
      mad[field] = block;
    }
    a.arrivals.clear();
    b.arrivals.clear();
    burst.send(*sender.link);
    EXPECT_TRUE(run_until({&a, &b}, [&] { return a.arrivals.size() + b.arrivals.size() == 40; }));
    return b.arrivals.size();
  };
  EXPECT_EQ(send(0x07, 0x13, 28, b.block), 40U);
  EXPECT_EQ(send(0x07, 0x13, 28, a.block), 0U);
  EXPECT_EQ(send(0x07, 0x18, 24, b.block), 40U);
  EXPECT_EQ(send(0x30, 0x01, 20, b.block), 40U);
  EXPECT_NE(send(0x07, 0x10, 24, b.block) % 40, 0U);
}

TEST_F(UdpSharing, AMailboxHasOneOwnerAndTakesABurst) {
  Member a(shared);
  Member b(shared);
  Member c(outside);
  const Buffer bytes(280, 7);
  const InPacket packet{route(outside, shared), bytes, 50000};
  EXPECT_FALSE(a.link->forward(some_port, packet));
  ASSERT_TRUE(b.link->claim(some_port));
  EXPECT_FALSE(b.link->claim(some_port));
  EXPECT_FALSE(c.link->claim(some_port));
  EXPECT_FALSE(b.link->forward(some_port, packet));

  for (int i = 0; i < 200; ++i) ASSERT_TRUE(a.link->forward(some_port, packet));
  ASSERT_TRUE(await(b, 200));
  EXPECT_EQ(b.arrivals.back().copy, bytes);
  EXPECT_EQ(b.arrivals.back().route, packet.route);
  EXPECT_EQ(b.arrivals.back().source_port, 50000);

  b.link->release(some_port);
  ASSERT_TRUE(c.link->claim(some_port));
  EXPECT_TRUE(a.link->forward(some_port, packet));
  EXPECT_TRUE(await(c, 1));
  EXPECT_TRUE(run_until({&a}, [&] { return a.link->deadline() == never; }));
}

TEST_F(UdpSharing, BlocksRunOutWithAClearError) {
  const auto link = open_udp_link();
  std::set<int> blocks;
  for (int i = 0; i < 254; ++i) blocks.insert(link->claim_qpn_block());
  EXPECT_EQ(blocks.size(), 254U);
  EXPECT_EQ(*blocks.begin(), 1);
  EXPECT_THROW(open_udp_link()->claim_qpn_block(), Failure);
}

TEST_F(UdpSharing, AnotherUserGetsNeitherThePortNorTheMail) {
  constexpr uid_t nobody = 65534;
  if (Child([] { return setuid(nobody); }).wait() != 0) GTEST_SKIP() << "changing user needs root";
  Member a(shared);
  const auto named_for_root = open_udp_link();
  const Buffer bytes(280);
  const InPacket packet{route(outside, shared), bytes};
  ASSERT_EQ(seteuid(nobody), 0);
  EXPECT_THROW(Member{shared}, Failure);
  EXPECT_TRUE(named_for_root->claim(some_port));
  named_for_root->forward(a.block, packet);
  ASSERT_EQ(seteuid(0), 0);
  EXPECT_FALSE(a.link->forward(some_port, packet));
  settle({&a});
  EXPECT_TRUE(a.arrivals.empty());
}

TEST_F(UdpSharing, AForkedChildDestroysItsCopyHarmlessly) {
  Member sender(outside);
  Member a(shared);
  Member b(shared);
  Child child([&] {
    b.link.reset();
    return 0;
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_TRUE(reaches_directly(sender, b));
  EXPECT_FALSE(a.link->claim(b.block));
}

// Answers each packet with its own block, and with whether the packet had been forwarded.
int serve(std::atomic<int>& announced_block, std::uint8_t asker) {
  Member self(shared);
  announced_block = self.block;
  while (true) {
    pollfd watched{self.link->descriptor(), POLLIN};
    const Duration wait = std::min(self.link->deadline(), clock_now() + 10s) - clock_now();
    ::poll(&watched, 1, std::max(0, static_cast<int>(wait / 1ms) + 1));
    self.poll();
    for (const Arrival& arrival : std::exchange(self.arrivals, {})) {
      Burst answer;
      answer.add(route(shared, outside), asker);
      answer.payload(0)[0] = self.block;
      answer.payload(0)[1] = arrival.forwarded ? 1 : 0;
      answer.send(*self.link);
    }
  }
}

TEST_F(UdpSharing, ManyProcessesStartAtOnceAndSurviveKills) {
  constexpr std::size_t count = 140;
  Member asker(outside);
  auto* const blocks = static_cast<std::atomic<int>*>(mmap(
      nullptr, count * sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::vector<std::unique_ptr<Child>> children(count);
  const auto start = [&](std::size_t i) {
    blocks[i] = 0;
    children[i] = std::make_unique<Child>([&] {
      asker.link.reset();
      return serve(blocks[i], asker.block);
    });
  };
  const auto all_answer_directly = [&] {
    std::set<int> silent;
    for (std::size_t i = 0; i < count; ++i) {
      if (children[i]) silent.insert(blocks[i]);
    }
    if (silent.contains(0)) return false;
    Burst questions;
    for (const int block : silent) questions.add(route(outside, shared), block);
    asker.arrivals.clear();
    questions.send(*asker.link);
    const Instant limit = clock_now() + 1s;
    EXPECT_TRUE(run_until(
        {&asker}, [&] { return asker.arrivals.size() >= silent.size() || clock_now() > limit; }));
    for (const Arrival& answer : asker.arrivals) {
      if (answer.copy[wire::bth_size + 1] == 0) silent.erase(answer.copy[wire::bth_size]);
    }
    return silent.empty();
  };

  for (std::size_t i = 0; i < count; ++i) start(i);
  EXPECT_TRUE(run_until({}, all_answer_directly));
  for (std::size_t i = 0; i < count; i += 3) children[i].reset();
  EXPECT_TRUE(run_until({}, all_answer_directly));
  for (std::size_t i = 0; i < count; i += 6) start(i);
  EXPECT_TRUE(run_until({}, all_answer_directly));
  munmap(blocks, count * sizeof(int));
}

}  // namespace
}  // namespace verbline::testing
