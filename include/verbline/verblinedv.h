/* Direct verbs: what the soft device can tell that the verbs interface has no word for. For C and
 * C++, from libverbline or under the preload. Each takes objects of real devices too. */
#pragma once

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The link that carries a soft device's packets, such as "udp". NULL for a real device. */
const char* verblinedv_link_name(struct ibv_context* context);

/* Fields are only ever added at the end. */
struct verblinedv_qp_stats {
  uint64_t packets_sent;
  uint64_t packets_received;
  /* Packets sent again, which packets_sent includes. */
  uint64_t retransmissions;
  /* These two are shared by all queue pairs to the same peer. Zero until they are known. */
  uint64_t round_trip_ns;
  uint64_t window_bytes;
  /* Source ports that have carried its peer's packets and are not quarantined. */
  uint32_t paths_in_use;
  /* 1 once it sends in extended mode, 0 for standard RoCE v2. */
  uint32_t extended;
};

/* Fills `size` bytes: pass sizeof(*stats). Returns 0, EOPNOTSUPP for a real device, or EINVAL. */
int verblinedv_query_qp(struct ibv_qp* qp, struct verblinedv_qp_stats* stats, size_t size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
