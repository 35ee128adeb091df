// Churn, and seeded faults on the network.
#include "cm/fixture.hpp"

namespace verbline::cm::test {
namespace {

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
