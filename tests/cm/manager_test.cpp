#include <gtest/gtest.h>

#include <set>

#include "base/failure.hpp"
#include "cm/network.hpp"

namespace verbline::cm::test {
namespace {

using Events = std::vector<rdma_cm_event_type>;
constexpr auto response = RDMA_CM_EVENT_CONNECT_RESPONSE;
constexpr auto established = RDMA_CM_EVENT_ESTABLISHED;
constexpr auto rejected = RDMA_CM_EVENT_REJECTED;
constexpr auto unreachable = RDMA_CM_EVENT_UNREACHABLE;
constexpr auto disconnected = RDMA_CM_EVENT_DISCONNECTED;
constexpr auto time_wait_exit = RDMA_CM_EVENT_TIMEWAIT_EXIT;
constexpr std::uint16_t port = 7471;

std::function<bool(const Datagram&)> first(Kind kind, int count = 1) {
  return [=](const Datagram& datagram) mutable {
    return datagram.message().kind == kind && count-- > 0;
  };
}

class Cm : public testing::Test {
 protected:
  Cm() { server.serve(port); }

  // Each runs the handshake one step further than the one before.
  void request() {
    active = &client.connect(server, port, {.qpn = 0x111111});
    network.run_for(1ms);
    ASSERT_FALSE(server.requests.empty());
    passive = &server.requests.back();
  }
  void reply() {
    request();
    ASSERT_TRUE(passive->endpoint->accept({.kind = Kind::rep, .qpn = 0x222222}, network.now));
    network.run_for(1ms);
  }
  void connect() {
    reply();
    ASSERT_TRUE(active->endpoint->establish(network.now));
    network.run_for(1ms);
  }

  Network network;
  Process& client = network.start("192.0.2.1");
  Process& server = network.start("192.0.2.2");
  End* active = nullptr;
  End* passive = nullptr;
};

TEST_F(Cm, ConnectsAndDisconnectsWithFiveDatagrams) {
  connect();
  EXPECT_EQ(passive->cause.qpn, 0x111111U);
  EXPECT_EQ(active->cause.qpn, 0x222222U);
  ASSERT_TRUE(active->endpoint->disconnect(network.now));
  network.run_for(1min);
  EXPECT_EQ(active->events, (Events{response, disconnected, time_wait_exit}));
  EXPECT_EQ(passive->events, (Events{established, disconnected, time_wait_exit}));
  EXPECT_EQ(network.sent.size(), 5U);
  EXPECT_FALSE(passive->flushed);
  client.close(*active);
  EXPECT_EQ(client.manager.endpoint_count(), 0U);
  EXPECT_EQ(client.manager.deadline(), never);
}

TEST_F(Cm, RefusesCallsInTheWrongState) {
  request();
  EXPECT_FALSE(active->endpoint->accept({.kind = Kind::rep}, network.now));
  EXPECT_FALSE(active->endpoint->establish(network.now));
  EXPECT_FALSE(active->endpoint->reject({}, network.now));
  EXPECT_FALSE(passive->endpoint->notify_established(network.now));
  EXPECT_FALSE(passive->endpoint->disconnect(network.now));
  EXPECT_EQ(network.sent.size(), 1U);
}

TEST_F(Cm, RejectsAPortWithNoListenerAndAnotherTransport) {
  const End& nobody = client.connect(server, port + 1);
  const End& unreliable = client.connect(server, port, {.transport = wire::CmTransport::uc});
  network.run_for(1min);
  EXPECT_EQ(nobody.events, Events{rejected});
  EXPECT_EQ(nobody.status, wire::reject_reason::invalid_service_id);
  EXPECT_EQ(unreliable.status, wire::reject_reason::invalid_transport);
  EXPECT_EQ(server.manager.endpoint_count(), 0U);
}

TEST_F(Cm, GivesAConnectedPeerAMomentToListenAgain) {
  connect();
  server.listening.reset();
  const End& too_soon = client.connect(server, port);
  network.run_for(2s);
  EXPECT_EQ(too_soon.events, Events{rejected});

  const End& in_time = client.connect(server, port);
  network.run_for(300ms);
  server.serve(port);
  network.run_for(1s);
  EXPECT_EQ(in_time.events, Events{});
  EXPECT_EQ(server.requests.size(), 2U);
}

TEST_F(Cm, RepeatsALostRejectionWithItsPrivateData) {
  network.drop_if = first(Kind::rej, 3);
  request();
  Message refusal{.kind = Kind::rej, .status = wire::reject_reason::consumer};
  refusal.private_bytes[147] = 42;
  ASSERT_TRUE(passive->endpoint->reject(refusal, network.now));
  server.close(*passive);
  network.run_for(1min);
  EXPECT_EQ(active->events, Events{rejected});
  EXPECT_EQ(active->cause.private_data().back(), 42);
  EXPECT_EQ(server.requests.size(), 1U);
}

TEST_F(Cm, GivesUpOnASilentHost) {
  server.kill();
  const End& end = client.connect(server, port);
  network.run_for(12s);
  EXPECT_EQ(end.events, Events{});
  network.run_for(10s);
  EXPECT_EQ(end.events, Events{unreachable});
  EXPECT_EQ(end.status, -ETIMEDOUT);
  EXPECT_EQ(network.count_sent(Kind::req), 16U);
}

TEST_F(Cm, WaitsForSlowProgramsAtBothEnds) {
  request();
  network.run_for(2min);
  ASSERT_TRUE(passive->endpoint->accept({.kind = Kind::rep}, network.now));
  network.run_for(2min);
  ASSERT_TRUE(active->endpoint->establish(network.now));
  network.run_for(1ms);
  EXPECT_EQ(passive->events, Events{established});
  EXPECT_EQ(server.requests.size(), 1U);
}

TEST_F(Cm, ButNotForEver) {
  request();
  network.run_for(6min);
  EXPECT_EQ(active->events, Events{unreachable});
  EXPECT_EQ(passive->events, Events{rejected});
  EXPECT_EQ(passive->status, wire::reject_reason::timeout);
}

TEST_F(Cm, AHalfOpenConnectionEnds) {
  reply();
  client.kill();
  network.run_for(20s);
  EXPECT_EQ(passive->events, Events{unreachable});
  server.close(*passive);
  network.run_for(1min);
  EXPECT_EQ(server.manager.endpoint_count(), 0U);
}

TEST_F(Cm, AReplyToAWithdrawnRequestIsRejected) {
  network.drop_if = first(Kind::rej);
  request();
  client.close(*active);
  network.run_for(10s);
  ASSERT_TRUE(passive->endpoint->accept({.kind = Kind::rep}, network.now));
  network.run_for(1ms);
  EXPECT_EQ(passive->events, Events{rejected});
}

TEST_F(Cm, AWithdrawalFindsTheListenerAmongItsNeighbours) {
  for (int i = 0; i < 5; ++i) network.start("192.0.2.2");
  for (int i = 0; i < 20; ++i) {
    request();
    client.close(*active);
    network.run_for(1ms);
    ASSERT_EQ(passive->events, Events{rejected});
  }
}

TEST_F(Cm, AFullBacklogHoldsNothingAndTheRequestComesAgain) {
  server.room = false;
  client.connect(server, port);
  network.run_for(5s);
  EXPECT_EQ(server.manager.endpoint_count(), 0U);
  EXPECT_GT(server.manager.counters()[Counter::drop_backlog_full], 0U);
  server.room = true;
  network.run_for(2s);
  EXPECT_EQ(server.requests.size(), 1U);
}

TEST_F(Cm, DataOrADisconnectStandsInForALostRtu) {
  network.drop_if = first(Kind::rtu, 1000);
  connect();
  network.run_for(1s);
  EXPECT_EQ(passive->events, Events{});
  passive->received_data = true;
  network.run_for(2s);
  EXPECT_EQ(passive->events, Events{established});

  connect();
  active->endpoint->disconnect(network.now);
  network.run_for(1ms);
  EXPECT_EQ(passive->events, (Events{established, disconnected}));
}

TEST_F(Cm, CrossingDisconnectsEndEachSideOnce) {
  connect();
  active->endpoint->disconnect(network.now);
  passive->endpoint->disconnect(network.now);
  network.run_for(1min);
  EXPECT_EQ(active->events, (Events{response, disconnected, time_wait_exit}));
  EXPECT_EQ(passive->events, (Events{established, disconnected, time_wait_exit}));
}

TEST_F(Cm, ALateRequestOpensNothingDuringTimeWait) {
  connect();
  server.close(*passive);
  network.run_for(1s);
  network.send(Datagram(network.sent.front()));
  network.run_for(1ms);
  EXPECT_EQ(server.requests.size(), 1U);
  EXPECT_EQ(network.sent.back().message().status, wire::reject_reason::stale_connection);
}

TEST_F(Cm, DropsDatagramsFromAnotherSourceOrForAnotherQueuePair) {
  connect();
  const Message rtu = network.sent.back().message();
  Message dreq{
      .kind = Kind::dreq, .local_id = rtu.local_id, .remote_id = rtu.remote_id, .qpn = 0x222222};
  const Route elsewhere{*Address::parse("192.0.2.9"), server.address};
  network.send({elsewhere, dreq.serialize()});
  network.send({elsewhere, wire::Mad(network.sent.front().mad)});
  ++dreq.qpn;
  network.send({{client.address, server.address}, dreq.serialize()});
  network.run_for(1s);
  EXPECT_EQ(passive->events, Events{established});
  EXPECT_EQ(server.requests.size(), 1U);
  EXPECT_EQ(server.manager.counters()[Counter::drop_wrong_source], 2U);
}

TEST_F(Cm, ANeighbourDoesNotRejectARequestWhoseListenerHasClosed) {
  for (int i = 0; i < 5; ++i) network.start("192.0.2.2");
  request();
  server.listening.reset();
  network.run_for(10s);
  EXPECT_EQ(active->events, Events{});
  EXPECT_NO_THROW(server.serve(port));
}

TEST_F(Cm, ShuttingDownTellsEveryPeer) {
  connect();
  const End& connected = *active;
  request();
  network.drop_if = first(Kind::dreq);
  server.manager.shut_down(network.now);
  network.run_for(1ms);
  EXPECT_TRUE(server.manager.awaits_answers());
  network.run_for(50ms);
  EXPECT_FALSE(server.manager.awaits_answers());
  EXPECT_EQ(server.requests.front().events, Events{established});
  EXPECT_TRUE(connected.saw(disconnected));
  EXPECT_EQ(active->events, Events{rejected});
}

TEST_F(Cm, NoticesAKilledPeerByItsSilence) {
  connect();
  network.run_for(1min);
  server.kill();
  network.run_for(12s);
  EXPECT_FALSE(active->saw(disconnected));
  network.run_for(3s + 1ms);
  EXPECT_TRUE(active->saw(disconnected));
  EXPECT_EQ(active->status, -ETIMEDOUT);
  EXPECT_TRUE(active->flushed);
}

TEST_F(Cm, NoticesItSoonerFromAProcessThatTookItsPlace) {
  connect();
  server.kill();
  network.start("192.0.2.2").serve(port);
  network.run_for(2s + 1ms);
  EXPECT_TRUE(active->saw(disconnected));
  EXPECT_TRUE(active->flushed);
}

TEST_F(Cm, KeepsAStoppedPeerThatANeighbourVouchesFor) {
  network.start("192.0.2.2");
  connect();
  server.stopped = true;
  network.run_for(10min);
  server.stopped = false;
  network.run_for(1min);
  EXPECT_EQ(active->events, Events{response});
  EXPECT_EQ(passive->events, Events{established});
}

TEST_F(Cm, ConnectsAndStaysConnectedWhileSomePathsAreDead) {
  network.drop_if = [](const Datagram& datagram) { return datagram.route.path % 4 == 0; };
  const End& end = client.connect(server, port);
  network.run_for(5s);
  ASSERT_EQ(server.requests.size(), 1U);
  ASSERT_TRUE(server.requests.front().endpoint->accept({.kind = Kind::rep}, network.now));
  network.run_for(5s);
  ASSERT_TRUE(end.endpoint->establish(network.now));
  for (unsigned dead = 0; dead < 4; ++dead) {
    network.drop_if = [dead](const Datagram& datagram) { return datagram.route.path % 4 == dead; };
    network.run_for(1min);
  }
  EXPECT_EQ(end.events, Events{response});
  EXPECT_EQ(server.requests.front().events, Events{established});
}

TEST_F(Cm, KeepsIdleConnectionsThroughHeavyLossWithFewProbes) {
  for (int i = 0; i < 50; ++i) connect();
  network.loss = 0.3;
  network.run_for(30min);
  for (const End& end : client.calls) EXPECT_FALSE(end.saw(disconnected));
  for (const End& end : server.requests) EXPECT_FALSE(end.saw(disconnected));
  EXPECT_LT(network.count_sent(Kind::probe), 2U * 30 * 60);
}

TEST_F(Cm, NeverProbesAnotherStackAndNeverTimesOutIfToldNotTo) {
  Process& patient = network.start("192.0.2.3", 0s);
  for (Process* caller : {&client, &patient}) {
    End& end = caller->connect(server, port);
    const Message rep{.kind = Kind::rep,
                      .local_id = 5,
                      .remote_id = network.sent.back().message().local_id,
                      .guid = caller == &client ? 0x5054c1fffeb6c65c : guid_prefix << 32};
    server.stopped = true;
    network.send({{server.address, caller->address}, rep.serialize()});
    network.run_for(1ms);
    ASSERT_TRUE(end.endpoint->establish(network.now));
    network.run_for(5min);
    EXPECT_EQ(end.events, Events{response});
    EXPECT_EQ(network.count_sent(Kind::probe) > 0, caller == &patient);
  }
}

TEST_F(Cm, LooksUpADatagramService) {
  network.drop_if = first(Kind::sidr_rep, 2);
  const End& found = client.connect(server, port, {.kind = Kind::sidr_req});
  network.run_for(1ms);
  server.requests.back().endpoint->accept({.kind = Kind::sidr_rep, .qpn = 7, .queue_key = 9},
                                          network.now);
  network.run_for(1s);
  const End& refused = client.connect(server, port, {.kind = Kind::sidr_req});
  const End& unknown = client.connect(server, port + 1, {.kind = Kind::sidr_req});
  network.run_for(1ms);
  server.close(server.requests.back());
  const End& ignored = client.connect(server, port, {.kind = Kind::sidr_req});
  network.run_for(1min);
  EXPECT_EQ(found.events, Events{established});
  EXPECT_EQ(std::pair(found.cause.qpn, found.cause.queue_key), std::pair(7U, 9U));
  EXPECT_EQ(refused.events, Events{unreachable});
  EXPECT_EQ(refused.status, wire::lookup_status::rejected);
  EXPECT_EQ(unknown.status, wire::lookup_status::unknown);
  EXPECT_EQ(ignored.status, -ETIMEDOUT);
  EXPECT_EQ(server.requests.size(), 3U);
}

TEST_F(Cm, PortsAreExclusiveAcrossProcesses) {
  Process& neighbour = network.start("192.0.2.2");
  EXPECT_THROW(server.bind(port), Failure);
  EXPECT_THROW(neighbour.bind(port), Failure);
  EXPECT_THROW(neighbour.bind(port, true), Failure);
  EXPECT_NO_THROW(server.manager.bind({RDMA_PS_UDP, port, {server.address}}));
  EXPECT_NO_THROW(server.manager.bind({space, port, {*Address::parse("2001:db8::2")}}));
  const Address second = *Address::parse("192.0.2.3");
  const auto elsewhere = neighbour.manager.bind({space, port, {second}});
  EXPECT_THROW(server.listening->extend(second), Failure);
  EXPECT_NO_THROW(server.listening->extend(*Address::parse("192.0.2.4")));
  server.listening.reset();

  auto shared = server.bind(port, true);
  const auto also = server.bind(port, true);
  const auto next_door = neighbour.bind(port, true);
  EXPECT_THROW(also->listen(server), Failure);
  shared.reset();
  also->listen(server);
  EXPECT_THROW(next_door->listen(neighbour), Failure);
}

TEST_F(Cm, EphemeralPortsAreDistinctCheapAndFinite) {
  Process& neighbour = network.start("192.0.2.1");
  std::vector<std::unique_ptr<Binding>> held;
  std::set<std::uint16_t> ports;
  const auto take_all = [&] {
    for (;;)
      ports.insert(held.emplace_back((held.size() % 2 ? client : neighbour).bind(0))->port());
  };
  EXPECT_THROW(take_all(), Failure);
  EXPECT_EQ(ports.size(), held.size());
  EXPECT_GT(ports.size(), 28000U);
  EXPECT_LT(network.owners.size(), 500U);
}

TEST_F(Cm, ChurnLeavesBoundedState) {
  for (int i = 0; i < 3000; ++i) {
    End& end = client.connect(server, port + 1);
    network.run_for(100us);
    client.close(end);
  }
  EXPECT_LE(client.manager.endpoint_count(), 1024U);
}

// Takes the handshake's next step, if it is this end's.
void go_on(Network& network, End& end) {
  end.endpoint->accept({.kind = Kind::rep, .qpn = 2}, network.now);
  if (end.endpoint->establish(network.now)) end.events.push_back(established);
}

// Does at random whatever a program may do with one end.
void act(Network& network, Process& process, End& end) {
  if (!end.endpoint) return;
  const std::uint32_t choice = network.random.below(100);
  if (choice < 30) {
    go_on(network, end);
  } else if (choice < 31) {
    if (end.endpoint->reject({}, network.now)) process.close(end);
  } else if (choice < 33) {
    end.endpoint->disconnect(network.now);
  } else if (choice < 34) {
    process.close(end);
  }
}

void expect_orderly(const End& end) {
  const auto times = [&](rdma_cm_event_type type) { return std::ranges::count(end.events, type); };
  EXPECT_LE(times(response), 1);
  EXPECT_LE(times(established), 1);
  EXPECT_LE(times(disconnected) + times(rejected) + times(unreachable), 1);
  EXPECT_FALSE(end.flushed) << "a live peer was given up";
}

bool is_open(const End& end) {
  return end.endpoint && !end.saw(disconnected) && !end.saw(rejected) && !end.saw(unreachable);
}

void for_each_end(Network& network, const std::function<void(Process&, End&)>& visit) {
  for (const auto& process : network.processes) {
    for (End& end : process->calls) visit(*process, end);
    for (End& end : process->requests) visit(*process, end);
  }
}

void act_under_faults(Network& network) {
  network.loss = network.random.fraction() * 0.3;
  network.duplication = 0.1;
  network.jitter = network.random.below(200) * 1ms;
  for (std::uint16_t i = 0; i < 4; ++i) {
    network.start(i % 2 ? "192.0.2.1" : "192.0.2.2").serve(port + i);
  }
  for (std::uint32_t step = 0; step < 40; ++step) {
    const auto target = static_cast<std::uint16_t>(network.random.below(4));
    Process& caller = *network.processes[step % 4];
    if (step < 20) caller.connect(*network.processes[target], port + target, {.qpn = 100 + step});
    for_each_end(network, [&](Process& process, End& end) { act(network, process, end); });
    network.run_for(network.random.below(100) * 1ms);
  }
}

void heal(Network& network) {
  network.loss = 0;
  for (int round = 0; round < 8; ++round) {
    for_each_end(network, [&](Process&, End& end) {
      if (is_open(end)) go_on(network, end);
    });
    network.run_for(3s);
  }
}

TEST(CmUnderFaults, BothEndsAgreeAndEverythingDrains) {
  std::size_t connected = 0;
  for (std::uint64_t seed = 1; seed <= 150; ++seed) {
    SCOPED_TRACE(seed);
    Network network(seed);
    act_under_faults(network);
    heal(network);
    int balance = 0;
    for_each_end(network, [&](Process& process, End& end) {
      expect_orderly(end);
      if (is_open(end)) {
        EXPECT_TRUE(end.saw(established));
        balance += end.saw(response) ? 1 : -1;
        ++connected;
      }
      if (end.endpoint) process.close(end);
    });
    EXPECT_EQ(balance, 0) << "one end is connected to nothing";
    network.run_for(30s);
    for (const auto& process : network.processes) {
      EXPECT_EQ(process->manager.endpoint_count(), 0U);
      EXPECT_EQ(process->manager.deadline(), never);
    }
  }
  EXPECT_GT(connected, 500U);
}

TEST_F(Cm, SurvivesDamagedDatagrams) {
  connect();
  client.connect(server, port, {.kind = Kind::sidr_req});
  network.run_for(3s);
  const std::vector<Datagram> originals = network.sent;
  for (int i = 0; i < 5000; ++i) {
    Datagram damaged = originals[network.random.next() % originals.size()];
    damaged.mad[network.random.below(200)] = static_cast<std::uint8_t>(network.random.next());
    server.receive(damaged, false);
    client.receive(damaged, false);
    network.run_for(10us);
  }
  EXPECT_GT(server.manager.counters()[Counter::drop_malformed], 0U);
  connect();
  EXPECT_EQ(passive->events, Events{established});
}

}  // namespace
}  // namespace verbline::cm::test
