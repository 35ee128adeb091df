#include <sys/resource.h>

#include "base/random.hpp"
#include "link/impairment.hpp"
#include "link/rig.hpp"
#include "link/shm/ring.hpp"
#include "link/shm/same_host_link.hpp"

namespace verbline::testing {
namespace {

Buffer record_for(std::uint64_t number, std::size_t size) {
  Buffer bytes(size);
  for (std::size_t i = 0; i < size; i += 1 + i / 64)
    bytes[i] = static_cast<std::uint8_t>(number + i);
  return bytes;
}

TEST(SharedRing, RecordsOfAnySizeArriveWholeAndStayUntilReleased) {
  const auto ring = std::make_unique<shm::Ring>();
  const auto writer = std::make_unique<shm::RingWriter>(*ring);
  shm::RingReader reader(*ring);
  SeededRandom random(1);
  std::deque<std::size_t> sizes;
  std::deque<Bytes> held;
  std::uint64_t written = 0;
  std::uint64_t checked = 0;
  for (int round = 0; round < 40; ++round) {
    const std::size_t largest = std::array<std::size_t, 4>{57, 200, 5000, 70000}[round % 4];
    for (;;) {
      const Buffer record = record_for(written, random.below(largest));
      std::uint8_t* const place = writer->append(record.size(), random.below(64));
      if (place == nullptr) break;
      std::ranges::copy(record, place);
      writer->commit(written++ << 20);
      sizes.push_back(record.size());
    }
    // The last round's records have lain there while the writer filled all the room that it found.
    for (; !held.empty(); held.pop_front(), sizes.pop_front()) {
      ASSERT_TRUE(std::ranges::equal(held.front(), record_for(checked++, sizes.front())));
    }
    reader.release();
    Bytes record;
    std::uint64_t note = 0;
    for (auto count = random.below(sizes.size() + 1); count > 0; --count) {
      ASSERT_TRUE(reader.next(record, note));
      ASSERT_EQ(note, (checked + held.size()) << 20);
      held.push_back(record);
    }
  }
  EXPECT_GT(checked, 2 * shm::Ring::slot_count);
}

TEST(SharedRing, NothingThatTheOtherEndWritesLeadsOutOfBounds) {
  const auto ring = std::make_unique<shm::Ring>();
  const auto writer = std::make_unique<shm::RingWriter>(*ring);
  shm::RingReader reader(*ring);
  ASSERT_NE(writer->append(1000), nullptr);
  writer->commit();
  ring->slots[0].bytes.fill(0xff);
  Bytes record;
  std::uint64_t note = 0;
  ASSERT_TRUE(reader.next(record, note));
  EXPECT_TRUE(record.empty());

  ring->released = 5;
  EXPECT_FALSE(writer->refresh());
  EXPECT_EQ(writer->free_slots(), shm::Ring::slot_count - 1);
}

struct Neighbour : Member {
  explicit Neighbour(const char* local) : Member(with_same_host(open_udp_link()), local) {}
};

int mapped_channels() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("verbline-same-host") != std::string::npos ? 1 : 0;
  }
  return count;
}

class SameHost : public InNamespace {
 protected:
  const Route way = route("127.0.0.1", "127.0.0.2");
};

TEST_F(SameHost, PacketsKeepTheirBytesOrderAndRouteAndWakeASleeper) {
  Neighbour one("127.0.0.1");
  Neighbour other("127.0.0.2");
  Route marked = way;
  marked.traffic_class = 0x6a;
  marked.hop_limit = 201;
  marked.flow_label = 0xfedcb;
  for (std::size_t round = 1; round <= 3; ++round) {
    Burst burst;
    for (const std::size_t size : {0, 1, 44, 45, 4096, 65536}) burst.add(marked, other.block, size);
    settle({&other});
    other.arrivals.clear();
    burst.send(*one.link);
    ASSERT_TRUE(await(other, burst.size()));
    for (std::size_t i = 0; i < burst.size(); ++i) {
      EXPECT_EQ(other.arrivals[i].copy, burst.bytes(i));
      EXPECT_EQ(other.arrivals[i].route, marked);
    }
    EXPECT_EQ(one.count(LinkCounter::same_host_packets), round * burst.size());
  }
}

TEST_F(SameHost, AProcessOnPlainUdpIsReachedThroughTheKernel) {
  Neighbour one("127.0.0.1");
  Neighbour near("127.0.0.2");
  Member plain("127.0.0.2");
  settle({&near, &plain});
  Burst burst;
  for (int i = 0; i < 6; ++i) burst.add(way, i % 2 == 0 ? near.block : plain.block);
  burst.send(*one.link);
  ASSERT_TRUE(run_until({&near, &plain},
                        [&] { return near.arrivals.size() + plain.arrivals.size() == 6; }));
  EXPECT_EQ(one.count(LinkCounter::same_host_packets), 3);
  EXPECT_EQ(plain.arrivals.back().number(), 5);
  EXPECT_EQ(one.link->shortcut(way, plain.block, clock_now()).window_bytes, 0);
}

TEST_F(SameHost, DelayedBurstsForBothWaysKeepArriving) {
  Member one(impair(with_same_host(open_udp_link()), {.delay = 1ms}), "127.0.0.1");
  Neighbour near("127.0.0.2");
  Member plain("127.0.0.2");
  settle({&near, &plain});
  for (std::size_t round = 1; round <= 3; ++round) {
    Burst burst;
    burst.add(way, near.block, 8);
    burst.add(way, plain.block, 4096);
    burst.send(*one.link);
    ASSERT_EQ(one.count(LinkCounter::drop_send_overflow), 0);
    ASSERT_TRUE(run_until({&one, &near, &plain}, [&] {
      return near.arrivals.size() == round && plain.arrivals.size() == round;
    }));
  }
}

TEST_F(SameHost, ALargeFrameWithNoChannelIsDroppedAlone) {
  Neighbour one("127.0.0.1");
  Member plain("127.0.0.2");
  settle({&plain});
  Burst burst;
  for (const std::size_t size : {65536, 8, 65536, 8, 65536}) burst.add(way, plain.block, size);
  burst.send(*one.link);
  ASSERT_TRUE(await(plain, 2));
  EXPECT_EQ(plain.arrivals[0].number(), 1);
  EXPECT_EQ(plain.arrivals[1].number(), 3);
  EXPECT_EQ(one.count(LinkCounter::drop_no_route), 3);
}

TEST_F(SameHost, LargeFramesWaitUntilTheReaderHasTheChannel) {
  Neighbour one("127.0.0.1");
  Neighbour other("127.0.0.2");
  const auto shortcut = [&] { return one.link->shortcut(way, other.block, clock_now()); };
  EXPECT_GT(shortcut().window_bytes, 0);
  EXPECT_EQ(shortcut().large_payload_size, 0);
  EXPECT_TRUE(run_until({&other}, [&] { return shortcut().large_payload_size > 0; }));
}

TEST_F(SameHost, AReaderWithNoDescriptorLeftIsReachedThroughTheKernel) {
  Neighbour one("127.0.0.1");
  Neighbour other("127.0.0.2");
  settle({&one, &other});
  Burst burst;
  burst.add(way, other.block);
  burst.send(*one.link);
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit used_up{3, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &used_up);
  settle({&other});
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_TRUE(run_until({&one, &other}, [&] {
    burst.send(*one.link);
    return !other.arrivals.empty();
  }));
}

TEST_F(SameHost, AKilledSendersLastPacketsArriveAndNothingStays) {
  Neighbour reader("127.0.0.2");
  Child([&] {
    const Neighbour sender("127.0.0.1");
    Burst burst;
    for (int i = 0; i < 200; ++i) burst.add(way, reader.block, 1000);
    burst.send(*sender.link);
    return raise(SIGKILL);
  }).wait();
  ASSERT_TRUE(await(reader, 200));
  EXPECT_TRUE(run_until({&reader}, [] { return mapped_channels() == 0; }));
}

TEST_F(SameHost, AReaderThatStandsStillHoldsTheSenderOnlyBrieflyAndItsEndFreesAll) {
  Neighbour sender("127.0.0.1");
  std::optional<Neighbour> reader(std::in_place, "127.0.0.2");
  Burst burst;
  burst.add(way, reader->block, 4096);
  const Instant now = clock_now();
  for (int i = 0; i < 1000 && sender.link->room(now) > 0; ++i) burst.send(*sender.link, now);
  EXPECT_EQ(sender.link->room(now), 0);
  EXPECT_EQ(sender.count(LinkCounter::drop_send_overflow), 0);
  EXPECT_LT(sender.link->deadline(), now + 1ms);
  EXPECT_GT(sender.link->room(now + 1s), 0);

  reader.reset();
  EXPECT_TRUE(run_until({&sender}, [] { return mapped_channels() == 0; }));
}

}  // namespace
}  // namespace verbline::testing
