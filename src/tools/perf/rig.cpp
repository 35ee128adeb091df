#include "tools/perf/rig.hpp"

#include <unistd.h>
#include <verbline/verblinedv.h>

#include <algorithm>
#include <cerrno>

#include "tools/quantity.hpp"

namespace verbline::tools::perf {
namespace {

constexpr std::uint64_t cache_line = 64;
// How much --verify keeps apart before both ends pause to check and refill.
constexpr std::uint64_t verified_round_bytes = 16 << 20;

// A work id is the arrival bit, the lane and the message.
constexpr int lane_shift = 48;
constexpr std::uint64_t arrival_bit = std::uint64_t{1} << 63;

std::uint64_t id_of(std::uint64_t lane, std::uint64_t message) {
  return lane << lane_shift | message;
}

// Without --verify all messages of a queue pair share one place, as they do in perftest.
std::uint32_t slots_for(const Plan& plan, std::uint64_t stride) {
  if (!plan.verify || (plan.test.latency && plan.test.verb != Verb::send)) return 1;
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      verified_round_bytes / (stride * plan.queue_pairs), 1, plan.receive_depth));
}

bool needs_receives(const End& end) {
  const Plan& plan = end.plan;
  if (plan.test.latency) return plan.test.verb == Verb::send;
  const bool is_target = !end.is_client || plan.bidirectional;
  return is_target &&
         (plan.test.verb == Verb::send || (plan.test.verb == Verb::write && plan.verify));
}

// Peers get only the access that the test needs.
Access source_access(Verb verb) {
  if (verb == Verb::atomic) return Access::remote_atomic;
  return verb == Verb::read ? Access::remote_read : Access::local;
}

}  // namespace

Rig::Rig(const End& end, std::uint64_t size)
    : plan_(end.plan),
      size_(size),
      header_size_(plan_.transport == Transport::datagram ? sizeof(DatagramHeader) : 0),
      stride_((size + header_size_ + cache_line - 1) / cache_line * cache_line),
      slots_(slots_for(plan_, stride_)),
      takes_receives_(needs_receives(end)),
      receive_depth_(!takes_receives_ ? 0
                     : plan_.verify   ? slots_
                                      : plan_.receive_depth),
      sources_(end.device, bytes_of_memory(), source_access(plan_.test.verb)),
      sinks_(end.device, bytes_of_memory(),
             plan_.test.verb == Verb::write ? Access::remote_write : Access::local),
      completions_(end.device, plan_.queue_pairs * (plan_.send_depth + receive_depth_), 0s) {
  // Untouched memory is all one page of zeros, which would flatter the caches.
  std::ranges::fill(sources_, std::byte{});
  std::ranges::fill(sinks_, std::byte{});
  for (std::uint32_t lane = 0; lane < plan_.queue_pairs; ++lane) {
    lanes_.push_back({QueuePair(end.device, {.transport = plan_.transport,
                                             .send_depth = plan_.send_depth,
                                             .receive_depth = receive_depth_,
                                             .inline_bytes = *plan_.inline_bytes,
                                             .sends = &completions_,
                                             .receives = &completions_,
                                             .mtu = plan_.mtu})});
    for (std::uint32_t message = 0; message < receive_depth_; ++message) offer(lane, message);
  }
  connect(end);
}

std::size_t Rig::bytes_of_memory() const {
  const std::uint64_t bytes = stride_ * slots_ * plan_.queue_pairs;
  const auto installed =
      static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (2 * bytes > installed / 3) {
    throw Failure(ENOMEM,
                  "the buffers would take {}, over a third of this host's memory; lower -s or -q",
                  rounded_size(2 * static_cast<double>(bytes)));
  }
  return bytes;
}

void Rig::connect(const End& end) {
  peer_sources_ = end.control.exchange(sources_.remote());
  peer_sinks_ = end.control.exchange(sinks_.remote());
  for (Lane& lane : lanes_) {
    if (end.connect && plan_.reliable()) {
      end.connect(lane.qp);
    } else if (const Endpoint peer = end.control.exchange(lane.qp.endpoint());
               plan_.transport == Transport::datagram) {
      lane.destination.emplace(end.device, peer);
    } else {
      lane.qp.connect(peer);
    }
  }
  end.control.exchange(true);
}

Work Rig::work(std::uint32_t lane, std::uint64_t message, Flags flags) const {
  const std::uint64_t id = id_of(lane, message);
  const std::uint64_t offset = offset_of(lane, message);
  // It tells the other end which pattern to expect.
  std::optional<std::uint32_t> number;
  if (plan_.verify && !plan_.test.latency) number = static_cast<std::uint32_t>(message);
  switch (plan_.test.verb) {
    case Verb::write:
      return Write{source(lane, message), peer_sinks_.subspan(offset, size_), number, id, flags};
    case Verb::read:
      return Read{peer_sources_.subspan(offset, size_), sink(lane, message), id, flags};
    case Verb::send: {
      const auto& destination = lanes_[lane].destination;
      return Send{source(lane, message), destination ? &*destination : nullptr, number, id, flags};
    }
    case Verb::atomic: break;
  }
  // Either kind counts the lane's messages.
  const RemoteSpan<std::uint64_t> counter(peer_sources_.address() + offset_of(lane, 0), 1,
                                          peer_sources_.key());
  const Span<std::uint64_t> before({reinterpret_cast<std::uint64_t*>(&sinks_[offset]), 1},
                                   sinks_.key());
  if (plan_.compare_swap) return CompareSwap{counter, message, message + 1, before, id, flags};
  return FetchAdd{counter, 1, before, id, flags};
}

void Rig::offer(std::uint32_t lane, std::uint64_t message) {
  lanes_[lane]
      .qp
      .post(Receive{sinks_.subspan(offset_of(lane, message), header_size_ + size_),
                    arrival_bit | id_of(lane, message)})
      .or_throw();
}

Rig::Event Rig::decode(const Completion& completion) {
  completion.status().or_throw();
  const std::uint64_t id = completion.id();
  const auto lane = static_cast<std::uint32_t>((id & ~arrival_bit) >> lane_shift);
  return {(id & arrival_bit) != 0, lane, id & (id_of(1, 0) - 1)};
}

void Rig::add_counters(Tally& tally) const {
  for (const Lane& lane : lanes_) {
    verblinedv_qp_stats stats{};
    if (verblinedv_query_qp(lane.qp.native(), &stats, sizeof(stats)) != 0) return;
    tally.is_soft = 1;
    tally.packets_sent += stats.packets_sent;
    tally.retransmissions += stats.retransmissions;
    tally.paths_in_use = std::max(tally.paths_in_use, stats.paths_in_use);
    tally.extended |= stats.extended;
  }
}

}  // namespace verbline::tools::perf
