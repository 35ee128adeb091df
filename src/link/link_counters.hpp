#pragma once

#include <string_view>

#include "base/counters.hpp"

namespace verbline {

enum class LinkCounter {
  packets_sent,
  bytes_sent,
  packets_received,
  bytes_received,
  packets_forwarded,
  same_host_packets,
  drop_bad_icrc,
  drop_malformed,
  drop_not_for_us,
  drop_receive_overflow,
  drop_send_overflow,
  drop_send_error,
  drop_too_big,
  drop_no_route,
  drop_impaired,
  drop_unencrypted,
  drop_unknown_key,
  drop_altered,
  drop_replayed,
  drop_stale,
  count,
};

std::string_view name_of(LinkCounter counter);

using LinkCounters = Counters<LinkCounter>;

}  // namespace verbline
