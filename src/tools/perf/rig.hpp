#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>
#include <verbline/verbline.hpp>

#include "tools/perf/control.hpp"
#include "tools/perf/histogram.hpp"
#include "tools/perf/plan.hpp"

namespace verbline::tools::perf {

// One end of a test.
struct End {
  const Plan& plan;
  const Device& device;
  Control& control;
  bool is_client = false;
  std::uint32_t path_mtu = 0;
  // With -R, connects a queue pair through rdma_cm.
  std::function<void(QueuePair&)> connect;
};

// What one end saw of one message size.
struct Tally {
  std::uint64_t sent = 0;
  // Counted only where a message completes a receive.
  std::uint64_t arrived = 0;
  // Exchanges of a latency test that got no answer.
  std::uint64_t unanswered = 0;
  std::uint64_t verified_bytes = 0;
  // From the start to this end's last completion.
  double seconds = 0;
  // Of the whole process, where 1 is one core.
  double cpu = 0;
  // The rest is known only on the soft device.
  std::uint64_t is_soft = 0;
  std::uint64_t packets_sent = 0;
  std::uint64_t retransmissions = 0;
  std::uint32_t paths_in_use = 0;
  std::uint32_t extended = 0;
  Histogram latency;
};

// The queue pairs and memory of one end, for one message size. Data always flows from a source at
// one end to a sink at the other; an atomic's counter is its source.
class Rig {
 public:
  // Connects to the other end's rig, with receives posted if messages need them.
  Rig(const End& end, std::uint64_t size);

  std::uint64_t size() const { return size_; }
  // How many messages of one queue pair have places of their own.
  std::uint32_t slots() const { return slots_; }
  bool takes_receives() const { return takes_receives_; }
  CompletionQueue& completions() { return completions_; }
  QueuePair& queue_pair(std::uint32_t lane) { return lanes_[lane].qp; }

  Span<std::byte> source(std::uint32_t lane, std::uint64_t message) const {
    return sources_.subspan(offset_of(lane, message), size_);
  }
  Span<std::byte> sink(std::uint32_t lane, std::uint64_t message) const {
    return sinks_.subspan(offset_of(lane, message) + header_size_, size_);
  }

  // Moves one message. Its completion gives back the lane and the message.
  Work work(std::uint32_t lane, std::uint64_t message, Flags flags) const;
  // Posts a receive into the sink of `message`.
  void offer(std::uint32_t lane, std::uint64_t message);

  struct Event {
    bool is_arrival;
    std::uint32_t lane;
    std::uint64_t message;
  };
  // Throws if the completion failed.
  static Event decode(const Completion& completion);
  // The bytes that an arrival brought.
  std::uint64_t size_of(const Completion& arrival) const { return arrival.size() - header_size_; }

  void add_counters(Tally& tally) const;

 private:
  struct Lane {
    QueuePair qp;
    std::optional<Destination> destination;
  };

  std::uint64_t offset_of(std::uint32_t lane, std::uint64_t message) const {
    return (std::uint64_t{lane} * slots_ + (slots_ == 1 ? 0 : message % slots_)) * stride_;
  }
  std::size_t bytes_of_memory() const;
  void connect(const End& end);

  const Plan& plan_;
  const std::uint64_t size_;
  const std::uint32_t header_size_;
  const std::uint64_t stride_;
  const std::uint32_t slots_;
  const bool takes_receives_;
  const std::uint32_t receive_depth_;
  Region<std::byte> sources_;
  Region<std::byte> sinks_;
  RemoteSpan<std::byte> peer_sources_;
  RemoteSpan<std::byte> peer_sinks_;
  CompletionQueue completions_;
  std::vector<Lane> lanes_;
};

// Each runs on both ends at once.
Tally measure_bandwidth(const End& end, Rig& rig);
Tally measure_latency(const End& end, Rig& rig);

// The number at the front of an atomic's source or sink.
inline std::uint64_t word_in(Span<std::byte> bytes) {
  return __atomic_load_n(reinterpret_cast<const std::uint64_t*>(bytes.data()), __ATOMIC_ACQUIRE);
}

}  // namespace verbline::tools::perf
