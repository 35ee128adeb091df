#include <poll.h>
#include <verbline/verblinedv.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>
#include <vector>

#include "api/fixture.hpp"

namespace {
thread_local std::size_t allocations = 0;
}

// Counts for the library too, which takes these from the program.
void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace verbline::test {
namespace {

template <typename... Handles>
constexpr bool move_only =
    ((std::is_nothrow_move_constructible_v<Handles> && std::is_nothrow_move_assignable_v<Handles> &&
      !std::is_copy_constructible_v<Handles>) &&
     ...);
static_assert(move_only<Device, Region<int>, CompletionQueue, QueuePair, SharedReceiveQueue,
                        Destination, Listener, Request>);
static_assert(!std::is_convertible_v<LocalKey, RemoteKey>);
static_assert(!std::is_convertible_v<Span<int>, RemoteSpan<std::byte>>);
static_assert(!std::is_convertible_v<RemoteSpan<int>, RemoteSpan<std::uint64_t>>);
static_assert(!std::is_convertible_v<std::span<int>, Gather>, "unregistered memory");
static_assert(!std::is_convertible_v<Span<const int>, Scatter>, "receiving into const");
static_assert(!std::is_convertible_v<Region<int>, Gather>, "a temporary region");
static_assert(!std::is_convertible_v<std::chrono::seconds, Greeting>, "a misplaced timeout");
static_assert(!std::is_convertible_v<std::chrono::duration<double>, Greeting>);
static_assert(!std::is_convertible_v<std::string_view, Greeting>, "its address would travel");
static_assert(sizeof(RemoteSpan<int>) == 24 && std::is_trivially_copyable_v<RemoteSpan<int>>);

constexpr Access everything = Access::remote_read | Access::remote_write | Access::remote_atomic;

using Api = OnDevice;

TEST_F(Api, OpensByNameAndExplainsWhatItCannot) {
  const Device named = Device::open({.name = device.name(), .gid_index = device.gid_index()});
  EXPECT_EQ(named.address(), address);
  EXPECT_GE(named.mtu(), 256U);
  EXPECT_EQ(named.native_domain()->context, named.native());
  EXPECT_EQ(named.is_soft(), verblinedv_link_name(named.native()) != nullptr);
  // A real device comes first.
  EXPECT_TRUE(device.is_soft() || !Device::open().is_soft());

  EXPECT_TRUE(refused([] { Device::open({.name = "nothing0"}); }, "no device is named 'nothing0'"));
  EXPECT_TRUE(refused([&] { Device::open({.name = device.name(), .port = 9}); }, "port 9"));
  EXPECT_TRUE(
      refused([&] { Device::open({.name = device.name(), .gid_index = 100}); }, "index 100"));
  EXPECT_TRUE(refused([] { Device::open({.toward = " "}); }, "cannot find host"));
}

TEST_F(Api, RefusesBadSetUp) {
  const auto create = [&](const QueuePairOptions& options) {
    return [&, options] { QueuePair(device, options); };
  };
  EXPECT_TRUE(refused(create({.send_depth = 1U << 30}), "send_depth"));
  EXPECT_TRUE(refused(create({.max_spans = 0}), "max_spans"));
  EXPECT_TRUE(refused(create({.inline_bytes = 1 << 20}), "cannot create a queue pair"));
  EXPECT_TRUE(refused(create({.mtu = 1000}), "MTU"));
  const CompletionQueue foreign(Device::open({.toward = address}), 1);
  EXPECT_TRUE(refused(create({.sends = &foreign}), "another Device"));
  EXPECT_TRUE(refused([&] { CompletionQueue(device, 0); }, "capacity"));
  EXPECT_TRUE(refused([&] { Region<std::uint64_t>(device, SIZE_MAX / 4); }, "cannot allocate"));
  const std::array<int, 4> fixed{};
  EXPECT_TRUE(refused([&] { Region(device, std::span(fixed), Access::remote_write); }, "const"));
  EXPECT_TRUE(
      refused([&] { Region(device, std::span(reinterpret_cast<char*>(4096), 64)); }, "register"));

  Pair pair(device);
  EXPECT_TRUE(refused([&] { pair.near.connect(pair.far.endpoint()); }, "connected"));
  QueuePair unreliable(device, {.transport = Transport::unreliable});
  EXPECT_TRUE(refused([&] { unreliable.connect(pair.far.endpoint()); }, "another transport"));
  EXPECT_TRUE(refused([&] { unreliable.connect(Endpoint{}); }, "empty or damaged"));
}

TEST_F(Api, MovesEveryByteOfEveryOperation) {
  Pair pair(device);
  for (const std::size_t count : {0, 1, 16, 17, 1025, 70'000}) {
    std::vector<std::uint32_t> own(count);
    std::iota(own.begin(), own.end(), 7);
    const Region source(device, std::span(std::as_const(own)));
    const Region<std::uint32_t> remote(device, count + 1, everything);
    const Region<std::uint32_t> back(device, count + 1);
    const auto holds_it = [&](Span<std::uint32_t> copy) {
      return std::ranges::equal(copy.first(count), own) && copy[count] == 0;
    };

    ASSERT_EQ(outcome(pair.near, Write{.from = source, .to = remote.remote()}), Status::success);
    EXPECT_TRUE(holds_it(remote)) << count;
    ASSERT_EQ(outcome(pair.near, Read{.from = remote.remote().first(count), .into = back}),
              Status::success);
    EXPECT_TRUE(holds_it(back)) << count;

    std::ranges::fill(back, 0);
    pair.far.post(Receive{.into = back, .id = 9}).or_throw();
    ASSERT_EQ(outcome(pair.near, Send{.from = source}), Status::success);
    const auto arrival = pair.far.receives().wait(patience).or_throw();
    EXPECT_EQ(arrival.id(), 9U);
    EXPECT_EQ(arrival.operation(), Operation::receive);
    EXPECT_EQ(arrival.size(), count * 4);
    EXPECT_EQ(arrival.queue_pair(), pair.far.number());
    EXPECT_FALSE(arrival.immediate());
    EXPECT_TRUE(holds_it(back)) << count;
  }
}

TEST_F(Api, RunsAMixedBatchInOrder) {
  Pair pair(device);
  const Region<std::uint64_t> remote(device, 2, everything);
  const Region<std::uint64_t> local(device, 4);
  local[0] = 40;
  const auto word = remote.remote().subspan(1);
  pair.far.post(Receive{}).or_throw();
  const Posted posted = pair.near.post(
      {Write{
           .from = local.first(1), .to = word, .immediate = 0x01020304, .flags = Flags::unsignaled},
       FetchAdd{.at = word, .add = 2, .before = local.subspan(1), .id = 1},
       CompareSwap{.at = word, .expected = 42, .desired = 5, .before = local.subspan(2), .id = 2},
       Read{.from = word, .into = local.subspan(3), .id = 3, .flags = Flags::fenced}});
  ASSERT_TRUE(posted.ok()) << posted.message();
  EXPECT_EQ(posted.count, 4U);
  std::uint64_t id = 0;
  for (const auto operation : {Operation::fetch_add, Operation::compare_swap, Operation::read}) {
    const auto done = pair.near.sends().wait(patience).or_throw();
    EXPECT_EQ(done.operation(), operation);
    EXPECT_EQ(done.id(), ++id);
  }
  EXPECT_TRUE(std::ranges::equal(local, std::array{40U, 40U, 42U, 5U}));
  const auto notice = pair.far.receives().wait(patience).or_throw();
  EXPECT_EQ(notice.operation(), Operation::write_notice);
  EXPECT_EQ(notice.immediate(), 0x01020304U);
}

TEST_F(Api, GathersAndScatters) {
  Pair pair(device, {.max_spans = 3});
  std::string text = "one two three";
  const Region words(device, std::span(text), Access::remote_read);
  const Region<char> out(device, 16);
  const std::array gather{words.subspan(8), words.first(0), words.first(3)};
  const std::vector scatter{out.subspan(10, 2), out.first(7)};
  pair.far.post(Receive{.into = scatter}).or_throw();
  ASSERT_EQ(outcome(pair.near, Send{.from = gather}), Status::success);
  EXPECT_EQ(pair.far.receives().wait(patience).or_throw().size(), 8U);
  EXPECT_STREQ(out.data(), "reeone");
  EXPECT_STREQ(&out[10], "th");

  // A read takes only as much of the list as it needs.
  ASSERT_EQ(outcome(pair.near, Read{.from = words.remote().subspan(4, 3), .into = scatter}),
            Status::success);
  EXPECT_STREQ(out.data(), "oeeone");
  EXPECT_STREQ(&out[10], "tw");
  const std::vector too_many(4, words.first(1));
  EXPECT_EQ(outcome(pair.near, Send{.from = too_many}), Status::too_many_spans);
}

TEST_F(Api, ARefusedPostLeavesTheConnectionWorking) {
  Pair pair(device);
  const Region<std::uint64_t> local(device, 4);
  const Region<std::uint64_t> open(device, 4, everything);
  const Region<std::uint64_t> readable(device, 4, Access::remote_read);
  const auto remote = open.remote();
  QueuePair& qp = pair.near;
  EXPECT_EQ(outcome(qp, Write{local.subspan(3, 2), remote}), Status::out_of_range);
  EXPECT_EQ(outcome(qp, Write{local.subspan(5).subspan(0), remote}), Status::out_of_range);
  EXPECT_EQ(outcome(qp, Write{local, remote.subspan(1, SIZE_MAX - 1)}), Status::out_of_range);
  EXPECT_EQ(outcome(qp, Write{local, remote.first(3)}), Status::too_long);
  EXPECT_EQ(outcome(qp, Write{local, {}}), Status::too_long);
  EXPECT_EQ(outcome(qp, Read{remote, local.first(3)}), Status::too_long);
  EXPECT_EQ(outcome(qp, Write{local, readable.remote()}), Status::not_permitted);
  EXPECT_EQ(outcome(qp, FetchAdd{readable.remote(), 1, local}), Status::not_permitted);
  EXPECT_EQ(outcome(qp, FetchAdd{remote, 1, {}}), Status::out_of_range);
  EXPECT_EQ(outcome(qp, FetchAdd{{remote.address() + 4, 1, remote.key()}, 1, local}),
            Status::misaligned);
  const Span<std::uint64_t> vast({local.data(), std::size_t{1} << 30}, local.key());
  EXPECT_EQ(outcome(qp, Send{vast}), Status::too_long);
  EXPECT_EQ(qp.post(Receive{local.subspan(9)}).code(), Status::out_of_range);
  EXPECT_EQ(outcome(qp, Write{local, remote}), Status::success);

  QueuePair unconnected(device);
  EXPECT_EQ(outcome(unconnected, Send{}), Status::not_connected);
  EXPECT_TRUE(refused([&] { unconnected.post(Send{}).or_throw(); }, "not connected"));
}

TEST_F(Api, ABatchSaysHowFarItGot) {
  Pair pair(device, {.send_depth = 512, .receive_depth = 4});
  const Region<std::uint32_t> local(device, 400);
  const Region<std::uint32_t> remote(device, 300, everything);
  std::iota(local.begin(), local.end(), 1);
  std::vector<Work> batch;
  batch.reserve(local.size());
  for (std::size_t i = 0; i < local.size(); ++i) {
    batch.emplace_back(Write{local.subspan(i, 1), remote.remote().subspan(i, 1)});
  }
  const Posted posted = pair.near.post(batch);
  EXPECT_EQ(posted.code(), Status::out_of_range);
  ASSERT_EQ(posted.count, 300U);
  std::array<Completion, 32> room;
  for (std::size_t done = 0; done < posted.count;) {
    const auto some = pair.near.sends().wait(room, patience);
    ASSERT_FALSE(some.empty());
    done += some.size();
  }
  EXPECT_TRUE(std::ranges::equal(remote, local.first(300)));

  // A device may round a depth up.
  const Posted receives = pair.far.post(std::vector<Receive>(1000));
  EXPECT_EQ(receives.code(), Status::queue_full);
  EXPECT_GE(receives.count, 4U);
  EXPECT_LT(receives.count, 1000U);
}

TEST_F(Api, FailedWorkSaysWhyAndFlushesTheRest) {
  const Region<char> local(device, 200);
  Pair stale(device);
  const auto gone = Region<char>(device, 200, everything).remote();
  stale.near.post({Write{.from = local, .to = gone, .id = 1}, Send{.id = 2}}).or_throw();
  const Completion failed = stale.near.sends().wait(patience);
  EXPECT_EQ(failed.status().code(), Status::remote_access);
  EXPECT_EQ(failed.id(), 1U);
  EXPECT_TRUE(refused([&] { failed.or_throw(); }, "refused access"));
  EXPECT_EQ(stale.near.sends().wait(patience).status().code(), Status::flushed);

  QueuePair lonely(device, {.ack_timeout = 10ms});
  lonely.connect(QueuePair(device).endpoint());
  EXPECT_EQ(outcome(lonely, Send{}), Status::unreachable);
}

TEST_F(Api, WaitsTimeOutAndWakeUp) {
  Pair pair(device);
  CompletionQueue& queue = pair.far.receives();
  EXPECT_FALSE(queue.poll());
  EXPECT_TRUE(queue.wait(std::span<Completion>()).empty());
  EXPECT_EQ(queue.wait(-1s).status().code(), Status::timed_out);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(queue.wait(20ms).status().code(), Status::timed_out);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);

  pair.far.post(Receive{}).or_throw();
  const std::jthread sender([&] {
    std::this_thread::sleep_for(20ms);
    EXPECT_EQ(outcome(pair.near, Send{}), Status::success);
  });
  EXPECT_TRUE(queue.wait().status().ok());
}

TEST_F(Api, TheDescriptorIsReadableOnlyWithNews) {
  Pair pair(device);
  CompletionQueue& queue = pair.far.receives();
  pollfd watched{.fd = queue.descriptor(), .events = POLLIN};
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(poll(&watched, 1, 0), 0);
    pair.far.post(Receive{}).or_throw();
    ASSERT_EQ(outcome(pair.near, Send{}), Status::success);
    ASSERT_EQ(poll(&watched, 1, patience / 1ms), 1);
    EXPECT_TRUE(queue.poll());
    EXPECT_FALSE(queue.poll());
  }
}

TEST_F(Api, UnreliableConnectionsSendAndWrite) {
  Pair pair(device, {.transport = Transport::unreliable, .mtu = 256});
  const Region<char> local(device, 1000);
  const Region<char> remote(device, 1000, everything);
  std::ranges::fill(local, 'u');
  pair.far.post(Receive{}).or_throw();
  ASSERT_EQ(outcome(pair.near, Write{local, remote.remote(), 1}), Status::success);
  EXPECT_EQ(pair.far.receives().wait(patience).or_throw().immediate(), 1U);
  EXPECT_TRUE(std::ranges::equal(remote, local));
  EXPECT_EQ(outcome(pair.near, Read{remote.remote(), local}), Status::unsupported);
}

TEST_F(Api, DatagramsCanBeAnswered) {
  struct Message {
    DatagramHeader header;
    std::uint64_t payload;
  };
  QueuePair client(device, {.transport = Transport::datagram});
  QueuePair server(device, {.transport = Transport::datagram});
  const Region<Message> inbox(device, 2);
  const Region<std::uint64_t> out(device, 1024);
  out[0] = 77;
  out[1] = 78;
  server.post(Receive{inbox.first(1)}).or_throw();
  client.post(Receive{inbox.subspan(1)}).or_throw();

  const Destination to_server(device, server.endpoint());
  ASSERT_EQ(outcome(client, Send{out.first(1), &to_server}), Status::success);
  const auto question = server.receives().wait(patience).or_throw();
  EXPECT_EQ(question.size(), sizeof(Message));
  const Destination to_client(device, question, inbox[0].header);
  ASSERT_EQ(outcome(server, Send{out.subspan(1, 1), &to_client}), Status::success);
  client.receives().wait(patience).or_throw();
  EXPECT_EQ(inbox[0].payload, 77U);
  EXPECT_EQ(inbox[1].payload, 78U);

  EXPECT_EQ(outcome(client, Send{out, &to_server}), Status::too_long);
  EXPECT_EQ(outcome(client, Send{out.first(1)}), Status::unsupported);
  EXPECT_TRUE(refused([&] { client.connect(server.endpoint()); }, "does not connect"));
}

TEST_F(Api, QueuePairsShareQueuesThatOutliveTheirHandles) {
  std::optional<Device> own = Device::open({.toward = address});
  std::optional<SharedReceiveQueue> pool(std::in_place, *own, 8);
  std::optional<CompletionQueue> arrivals(std::in_place, *own, 8);
  const QueuePairOptions options{.receives = &*arrivals, .shared_receives = &*pool};
  std::array pairs{Pair(*own, options), Pair(*own, options)};
  const Region<int> memory(*own, 4);
  pool->post(std::array{Receive{memory.subspan(0, 1), 0}, Receive{memory.subspan(1, 1), 1}})
      .or_throw();
  EXPECT_EQ(pairs[0].far.post(Receive{}).code(), Status::unsupported);
  own.reset();
  pool.reset();
  arrivals.reset();

  for (int i = 0; i < 2; ++i) {
    memory[2] = 100 + i;
    ASSERT_EQ(outcome(pairs[i].near, Send{memory.subspan(2, 1)}), Status::success);
    const auto arrival = pairs[0].far.receives().wait(patience).or_throw();
    EXPECT_EQ(arrival.queue_pair(), pairs[i].far.number());
    EXPECT_EQ(memory[arrival.id()], 100 + i);
  }
}

TEST_F(Api, AMovedRegionKeepsItsMemory) {
  std::vector<Region<int>> regions;
  for (int i = 0; i < 5; ++i) regions.emplace_back(device, 1)[0] = i;
  regions.erase(regions.begin());
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(regions[i][0], i + 1);
    EXPECT_EQ(regions[i].native()->addr, regions[i].data());
  }
  const Region<int> taken = std::move(regions[0]);
  EXPECT_TRUE(regions[0].empty());
  EXPECT_EQ(regions[0].remote().size(), 0U);
}

TEST_F(Api, TheDataPathDoesNotAllocate) {
  Pair pair(device);
  const Region<char> memory(device, 8192, everything);
  const auto exchange = [&] {
    pair.far.post(Receive{memory.first(8)}).or_throw();
    pair.near
        .post({Write{.from = memory.first(4096),
                     .to = memory.remote().subspan(4096),
                     .flags = Flags::unsignaled},
               Send{memory.subspan(8, 8)}})
        .or_throw();
    pair.near.sends().wait(patience).or_throw();
    pair.far.receives().wait(patience).or_throw();
  };
  // The soft device's pools grow to the traffic first.
  for (int i = 0; i < 300; ++i) exchange();
  const std::size_t before = allocations;
  EXPECT_GT(before, 0U);
  for (int i = 0; i < 100; ++i) exchange();
  EXPECT_EQ(allocations, before);
}

TEST_F(Api, DirectVerbsCountPacketsOnTheSoftDeviceOnly) {
  Pair pair(device, {.mtu = 1024});
  const Region<char> memory(device, 2048, everything);
  for (int i = 0; i < 10; ++i) {
    ASSERT_EQ(outcome(pair.near, Write{memory.first(1024), memory.remote().subspan(1024)}),
              Status::success);
  }
  verblinedv_qp_stats stats{};
  if (!device.is_soft()) {
    EXPECT_EQ(verblinedv_query_qp(pair.near.native(), &stats, sizeof(stats)), EOPNOTSUPP);
    return;
  }
  ASSERT_EQ(verblinedv_query_qp(pair.near.native(), &stats, sizeof(stats)), 0);
  EXPECT_GE(stats.packets_sent, 10U);
  EXPECT_GE(stats.paths_in_use, 1U);

  // An older caller's structure is shorter.
  stats = {.packets_received = 99};
  ASSERT_EQ(verblinedv_query_qp(pair.near.native(), &stats, sizeof(stats.packets_sent)), 0);
  EXPECT_GE(stats.packets_sent, 10U);
  EXPECT_EQ(stats.packets_received, 99U);
  EXPECT_EQ(verblinedv_query_qp(nullptr, &stats, sizeof(stats)), EINVAL);
}

}  // namespace
}  // namespace verbline::test
