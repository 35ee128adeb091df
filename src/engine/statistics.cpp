#include "engine/statistics.hpp"

#include "transport/peer.hpp"
#include "transport/queue_pair.hpp"

namespace verbline {

QueuePairStatistics statistics_of(const QueuePair& queue_pair) {
  const Endpoint& endpoint = queue_pair.endpoint();
  QueuePairStatistics statistics{.qpn = endpoint.qpn,
                                 .type = endpoint.config.type,
                                 .state = endpoint.state(),
                                 .remote_qpn = endpoint.attributes.dest_qp_num,
                                 .counters = endpoint.counters};
  if (queue_pair.peer() != nullptr && endpoint.config.type != IBV_QPT_UD) {
    statistics.peer = queue_pair.peer()->key();
  }
  return statistics;
}

PeerStatistics statistics_of(Peer& peer, Instant now) {
  PeerStatistics statistics{
      .key = peer.key(), .window_bytes = peer.window(), .bytes_in_flight = peer.in_flight()};
  if (peer.round_trip().known()) statistics.round_trip = peer.round_trip().smoothed();
  const std::span<const PathSet::Path> paths = peer.paths().paths();
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (paths[i].packets_sent == 0) continue;
    statistics.paths.push_back({.index = static_cast<std::uint8_t>(i),
                                .packets_sent = paths[i].packets_sent,
                                .packets_lost = paths[i].packets_lost,
                                .quarantined = now < paths[i].quarantine_end});
  }
  return statistics;
}

}  // namespace verbline
