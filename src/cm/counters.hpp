#pragma once

#include <string_view>

#include "base/counters.hpp"

namespace verbline::cm {

enum class Counter {
  datagrams_sent,
  datagrams_received,
  datagrams_resent,
  datagrams_forwarded,
  connections_established,
  peers_lost,
  drop_malformed,
  drop_wrong_source,
  drop_unexpected,
  drop_backlog_full,
  drop_no_memory,
  count,
};

constexpr std::string_view name_of(Counter counter) {
  switch (counter) {
    case Counter::datagrams_sent: return "datagrams_sent";
    case Counter::datagrams_received: return "datagrams_received";
    case Counter::datagrams_resent: return "datagrams_resent";
    case Counter::datagrams_forwarded: return "datagrams_forwarded";
    case Counter::connections_established: return "connections_established";
    case Counter::peers_lost: return "peers_lost";
    case Counter::drop_malformed: return "drop_malformed";
    case Counter::drop_wrong_source: return "drop_wrong_source";
    case Counter::drop_unexpected: return "drop_unexpected";
    case Counter::drop_backlog_full: return "drop_backlog_full";
    case Counter::drop_no_memory: return "drop_no_memory";
    case Counter::count: break;
  }
  return "";
}

}  // namespace verbline::cm
