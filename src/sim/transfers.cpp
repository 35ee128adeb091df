// Permutation, incast and all-to-all: flows of one size, which differ only in who sends to whom.
#include <algorithm>
#include <cerrno>

#include "base/failure.hpp"
#include "sim/cluster.hpp"
#include "sim/workload.hpp"

namespace verbline::sim {
namespace {

// In an all-to-all, each host works through the others this many at a time.
constexpr unsigned parallel_flows = 8;

class Transfers final : public Workload {
 public:
  Transfers(const Scenario& scenario, const std::vector<unsigned>& hosts)
      : scenario_(scenario),
        flows_per_host_(scenario.pattern == Pattern::all_to_all ? scenario.hosts - 1 : 1),
        parallel_(std::min(flows_per_host_, parallel_flows)) {
    for (unsigned rank = 0; rank < scenario.sender_count(); ++rank) {
      for (unsigned step = 1; step <= flows_per_host_; ++step) {
        const unsigned to = scenario.pattern == Pattern::incast
                                ? hosts.back()
                                : hosts[(rank + step) % hosts.size()];
        flows_.push_back({hosts[rank], to, scenario.bytes});
      }
    }
    posted_.resize(flows_.size());
    started_.resize(scenario.sender_count());
  }

  Plan plan() const override {
    return {.flows = flows_,
            .busy_flows = started_.size() * parallel_,
            .busy_flows_per_host = parallel_};
  }

  void start(Cluster& cluster) override {
    for (unsigned rank = 0; rank < started_.size(); ++rank) {
      for (unsigned i = 0; i < parallel_; ++i) start_next_flow(cluster, rank);
    }
  }

  // The tag is the message's offset in its flow.
  std::optional<Message> next_message(Cluster& cluster, unsigned flow) override {
    const std::uint64_t offset = posted_[flow];
    const auto size = std::min<std::uint64_t>(scenario_.message_bytes, scenario_.bytes - offset);
    if (size == 0) return std::nullopt;
    posted_[flow] += size;
    return Message{content(cluster, flow, offset, size), offset};
  }

  void on_sent(Cluster& cluster, unsigned flow, const Message& message) override {
    if (message.tag + message.data.size() < scenario_.bytes) return;
    start_next_flow(cluster, flow / flows_per_host_);
  }

  void on_arrival(Cluster& cluster, unsigned flow, const Message& message) override {
    const MutableBytes sent = content(cluster, flow, message.tag, message.data.size());
    if (!std::equal(sent.begin(), sent.end(), message.data.begin())) {
      throw Failure(EBADMSG, "host {} received wrong bytes from host {}; report this fault",
                    flows_[flow].to, flows_[flow].from);
    }
    cluster.release(message.data);
  }

 private:
  static MutableBytes content(Cluster& cluster, unsigned flow, std::uint64_t offset,
                              std::size_t size) {
    return cluster.noise(std::uint64_t{flow} << 44 ^ offset, size);
  }

  void start_next_flow(Cluster& cluster, unsigned rank) {
    if (started_[rank] < flows_per_host_) cluster.pump(rank * flows_per_host_ + started_[rank]++);
  }

  const Scenario& scenario_;
  unsigned flows_per_host_;
  unsigned parallel_;
  std::vector<Flow> flows_;
  // Bytes by flow, and flows by sender.
  std::vector<std::uint64_t> posted_;
  std::vector<unsigned> started_;
};

}  // namespace

std::unique_ptr<Workload> make_transfers(const Scenario& scenario,
                                         const std::vector<unsigned>& hosts) {
  return std::make_unique<Transfers>(scenario, hosts);
}

}  // namespace verbline::sim
