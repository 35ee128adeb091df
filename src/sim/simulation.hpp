#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "sim/fabric.hpp"
#include "sim/scenario.hpp"
#include "transport/counters.hpp"

namespace verbline::sim {

struct Result {
  // Payload that arrived and was checked, and the time until the last of it had.
  std::uint64_t bytes = 0;
  Duration elapsed{};
  // Payload bits a second for each receiving host, over the whole of `elapsed`.
  double goodput = 0;
  // Of each flow, from its first post to its last arrival, in ascending order.
  std::vector<Duration> completion_times;
  // Jain's index of what each sender had delivered when the first of them finished.
  double fairness = 0;

  std::uint64_t data_packets = 0;
  std::uint64_t resent_packets = 0;
  // Copies that arrived although another copy did.
  std::uint64_t needless_packets = 0;
  FabricCounters fabric;
  // Of all engines together.
  TransportCounters transport;

  // By nearest rank.
  Duration completion_percentile(double percent) const;
};

// Told now and then what share of the bytes has arrived, and the virtual time.
using ProgressReport = std::function<void(double share, Duration elapsed)>;

// The same scenario gives the same result. Throws Failure if the scenario is refused, a connection
// gives up, or a wrong byte arrives.
Result simulate(const Scenario& scenario, const ProgressReport& report = {});

}  // namespace verbline::sim
