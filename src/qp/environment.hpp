#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/id_table.hpp"
#include "base/intrusive_list.hpp"
#include "base/random.hpp"
#include "base/timer_queue.hpp"
#include "memory/memory_table.hpp"
#include "qp/counters.hpp"
#include "qp/receive_queue.hpp"

namespace verbline {

class QueuePair;
class Transport;

using TransportFactory = std::function<std::unique_ptr<Transport>(QueuePair&)>;

// What the queue pairs of one engine share, whichever transports they use.
struct Environment {
  Entropy& entropy;
  MemoryTable& memory;
  // For a queue pair that has reached RTR.
  TransportFactory make_transport;
  // How long a healthy peer may be off its core.
  Duration host_jitter;
  // False where the settings allow only standard RoCEv2.
  bool allows_side_streams;
  // How long to wait for a peer that is stopped. Zero is for ever.
  Duration peer_timeout;

  Instant now{};
  IdTable<ReceiveQueue, 24> shared_receives{};
  TransportCounters counters{};
  TimerQueue timers{};
  // Queue pairs that something has happened to, and that have yet to act on it.
  IntrusiveList<QueuePair> unsettled{};
  std::uint64_t requests_received = 0;
  // Grows with each piece of a SEND, which its program learns of by polling.
  std::uint64_t sends_received = 0;
  // When the latest WRITE began to arrive, if more of it is to come.
  Instant unfinished_write = never;
  // By an injected fault. Nothing is sent or received.
  bool port_down = false;
};

}  // namespace verbline
