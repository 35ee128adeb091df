#include "link/link_counters.hpp"

namespace verbline {

std::string_view name_of(LinkCounter counter) {
  switch (counter) {
    case LinkCounter::packets_sent: return "packets_sent";
    case LinkCounter::bytes_sent: return "bytes_sent";
    case LinkCounter::packets_received: return "packets_received";
    case LinkCounter::bytes_received: return "bytes_received";
    case LinkCounter::packets_forwarded: return "packets_forwarded";
    case LinkCounter::same_host_packets: return "same_host_packets";
    case LinkCounter::drop_bad_icrc: return "drop_bad_icrc";
    case LinkCounter::drop_malformed: return "drop_malformed";
    case LinkCounter::drop_not_for_us: return "drop_not_for_us";
    case LinkCounter::drop_receive_overflow: return "drop_receive_overflow";
    case LinkCounter::drop_send_overflow: return "drop_send_overflow";
    case LinkCounter::drop_send_error: return "drop_send_error";
    case LinkCounter::drop_too_big: return "drop_too_big";
    case LinkCounter::drop_no_route: return "drop_no_route";
    case LinkCounter::drop_impaired: return "drop_impaired";
    case LinkCounter::drop_unencrypted: return "drop_unencrypted";
    case LinkCounter::drop_unknown_key: return "drop_unknown_key";
    case LinkCounter::drop_altered: return "drop_altered";
    case LinkCounter::drop_replayed: return "drop_replayed";
    case LinkCounter::drop_stale: return "drop_stale";
    case LinkCounter::count: break;
  }
  return "";
}

}  // namespace verbline
