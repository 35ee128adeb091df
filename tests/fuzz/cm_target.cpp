// Connection managers whose programs make calls in any order, on a network that loses, repeats and
// damages their messages.
#include <list>

#include "base/failure.hpp"
#include "cm/network.hpp"
#include "fuzz/allocation_faults.hpp"
#include "fuzz/target.hpp"

namespace verbline::fuzz {
namespace {

using cm::Kind;
using cm::test::Datagram;
using cm::test::End;
using cm::test::Process;
using test::AllocationFaults;
using test::exposed;

constexpr std::uint16_t first_port = 7000;

void check_events(const End& end) {
  int openings = 0;
  int endings = 0;
  for (const rdma_cm_event_type& event : end.events) {
    if (event == RDMA_CM_EVENT_TIMEWAIT_EXIT) {
      require(endings == 1 && &event == &end.events.back(), "time-wait comes last, after an end");
    } else if (event == RDMA_CM_EVENT_ESTABLISHED || event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      require(++openings == 1 && endings == 0, "a connection opens once, before it ends");
    } else {
      require(++endings == 1, "a connection ends once");
    }
  }
}

class Hosts {
 public:
  explicit Hosts(Input& input) : input_(input) {
    // Two processes share the second host, so each may get the other's messages.
    for (const char* address : {"2001:db8:1:2:3::1", "2001:db8:1:2:3::2", "2001:db8:1:2:3::2"}) {
      Process& process = network_.start(address);
      process.serve(static_cast<std::uint16_t>(first_port + network_.processes.size() - 1));
    }
  }

  void step() {
    switch (input_.below(8)) {
      case 0: return connect();
      case 1:
      case 2: return call();
      case 3: return run(input_.one_of<Duration>({30us, 100us, 60ms, 3s, 25s}));
      case 4: return tamper();
      case 5: return spoof();
      case 6: return change_conditions();
      default: return AllocationFaults::plan(input_.below(8), 1 + input_.below(8));
    }
  }

  void finish() {
    network_.loss = 1;
    const Instant limit = network_.now + 6min;
    run(30s);
    for (const auto& process : network_.processes) {
      process->stopped = false;
      for (std::list<End>* ends : {&process->calls, &process->requests}) {
        while (!ends->empty()) close(*process, *ends, ends->begin());
      }
    }
    const auto is_quiet = [](const auto& process) {
      return !process->alive ||
             (process->manager.endpoint_count() == 0 && process->manager.deadline() == never);
    };
    while (!std::ranges::all_of(network_.processes, is_quiet)) {
      require(network_.now < limit, "nothing is held for a peer that has gone");
      run(30s);
    }
  }

 private:
  Process& any_process() { return *network_.processes[input_.below(network_.processes.size())]; }

  void run(Duration span) {
    exposed([&] { network_.run_for(span); });
  }

  void connect() {
    Process& from = any_process();
    const Process& to = any_process();
    const auto port = static_cast<std::uint16_t>(first_port + input_.below(4));
    const cm::Message request{
        .kind = input_.rarely() ? Kind::sidr_req : Kind::req,
        .qpn = 7,
        .transport = input_.rarely() ? wire::CmTransport::extended : wire::CmTransport::rc};
    if (!from.alive || from.calls.size() >= 8) return;
    try {
      exposed([&] { from.connect(to, port, request); });
    } catch (const std::bad_alloc&) {
      std::erase_if(from.calls, [](const End& end) { return end.endpoint == nullptr; });
    }
  }

  void call() {
    Process& process = any_process();
    std::list<End>& ends = input_.flag() ? process.calls : process.requests;
    if (ends.empty() || !process.alive) return;
    const auto end = std::next(ends.begin(), input_.below(ends.size()));
    const unsigned choice = input_.below(6);
    if (choice == 5) return close(process, ends, end);
    end->received_data = input_.rarely();
    try {
      exposed([&] { call(choice, *end); });
    } catch (const std::bad_alloc&) {
      require(choice == 1 || choice == 3, "only establishing needs memory");
    }
  }

  bool call(unsigned choice, const End& end) const {
    cm::Endpoint& endpoint = *end.endpoint;
    const Kind answer = end.cause.kind == Kind::sidr_req ? Kind::sidr_rep : Kind::rep;
    switch (choice) {
      case 0: return endpoint.accept({.kind = answer, .qpn = 7}, network_.now);
      case 1: return endpoint.establish(network_.now);
      case 2: return endpoint.reject({.status = wire::reject_reason::consumer}, network_.now);
      case 3: return endpoint.notify_established(network_.now);
      default: return endpoint.disconnect(network_.now);
    }
  }

  // The observer is freed, so AddressSanitizer sees any later event.
  static void close(Process& process, std::list<End>& ends, std::list<End>::iterator end) {
    exposed([&] { process.close(*end); });
    check_events(*end);
    ends.erase(end);
  }

  Datagram recent_datagram() {
    const auto& sent = network_.sent;
    Datagram datagram =
        sent[sent.size() - 1 - input_.below(std::min<std::size_t>(sent.size(), 16))];
    if (auto message = cm::Message::parse(datagram.mad); message && input_.flag()) {
      message->kind = input_.one_of({Kind::req, Kind::mra, Kind::rej, Kind::rep, Kind::rtu,
                                     Kind::dreq, Kind::drep, Kind::sidr_req, Kind::sidr_rep,
                                     Kind::probe, Kind::probe_reply});
      if (input_.flag()) {
        std::swap(message->local_id, message->remote_id);
        datagram.route = datagram.route.reversed();
      }
      datagram.mad = message->serialize();
    }
    input_.damage(datagram.mad);
    return datagram;
  }

  void deliver(const Datagram& datagram) {
    for (const auto& process : network_.processes) {
      if (process->address != datagram.route.destination) continue;
      exposed([&] { process->receive(datagram, false); });
    }
  }

  void tamper() {
    if (!network_.sent.empty()) deliver(recent_datagram());
  }

  void spoof() {
    if (network_.sent.empty()) return;
    Datagram datagram = recent_datagram();
    datagram.route.source = *Address::parse("2001:db8:ffff:ffff:ffff::66");
    const std::size_t before = events_of_honest_ends(datagram.route.source);
    deliver(datagram);
    require(events_of_honest_ends(datagram.route.source) == before,
            "a third host cannot touch a connection");
  }

  std::size_t events_of_honest_ends(const Address& stranger) const {
    std::size_t count = 0;
    for (const auto& process : network_.processes) {
      for (const std::list<End>* ends : {&process->calls, &process->requests}) {
        for (const End& end : *ends) {
          if (end.endpoint->route().destination != stranger) count += end.events.size();
        }
      }
    }
    return count;
  }

  void change_conditions() {
    Process& process = any_process();
    switch (input_.below(6)) {
      case 0: network_.loss = input_.below(3) / 2.0; break;
      case 1: network_.duplication = input_.below(2) / 2.0; break;
      case 2: process.room = !process.room; break;
      case 3: process.stopped = !process.stopped; break;
      case 4: process.kill(); break;
      default: exposed([&] { process.manager.shut_down(network_.now); });
    }
  }

  Input& input_;
  cm::test::Network network_;
};

const Target target("cm", [](Input input) {
  const test::FaultyRun run;
  Hosts hosts(input);
  for (int steps = 0; steps < 100 && !input.empty(); ++steps) hosts.step();
  hosts.finish();
});

}  // namespace
}  // namespace verbline::fuzz
