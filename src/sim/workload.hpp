#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "sim/scenario.hpp"

namespace verbline::sim {

class Cluster;

struct Message {
  // In the cluster's memory.
  MutableBytes data;
  // For the workload's own use.
  std::uint64_t tag = 0;
};

// One direction between two hosts, on one RC connection.
struct Flow {
  unsigned from = 0;
  unsigned to = 0;
  std::uint64_t bytes = 0;
};

// What a workload asks of the cluster.
struct Plan {
  std::vector<Flow> flows;
  // How many flows may be sending at once, in all and from one host.
  std::size_t busy_flows = 0;
  unsigned busy_flows_per_host = 1;
  // Buffers that it keeps besides those of the messages on their way.
  std::size_t buffers_kept = 0;
};

// The program that runs on the hosts. Flows go by their index in the plan.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual Plan plan() const = 0;
  virtual void start(Cluster& cluster) = 0;
  // Asked whenever the flow has room for another message.
  virtual std::optional<Message> next_message(Cluster& cluster, unsigned flow) = 0;
  // The sender has its completion.
  virtual void on_sent(Cluster& cluster, unsigned flow, const Message& message) = 0;
  // The message is in a buffer that the workload must release. Throws Failure on a wrong byte.
  virtual void on_arrival(Cluster& cluster, unsigned flow, const Message& message) = 0;
};

// `hosts` is every host, in a random order.
std::unique_ptr<Workload> make_transfers(const Scenario& scenario,
                                         const std::vector<unsigned>& hosts);
std::unique_ptr<Workload> make_all_reduce(const Scenario& scenario,
                                          const std::vector<unsigned>& hosts);

}  // namespace verbline::sim
