#pragma once

#include <cstdint>

#include "transport/negotiation.hpp"
#include "transport/request_packet.hpp"
#include "wire/headers.hpp"

namespace verbline {

// Packets that share a queue pair's frames, and so its window and paths, but not its order or its
// resends: each is sent once and handed over as it arrives. Deadline writes plug in here.
class SideStream {
 public:
  virtual ~SideStream() = default;

  // Told whenever the queue pair settles. No packet comes or goes unless the peer has agreed.
  virtual void on_agreement(Agreement agreement) = 0;
  // Whether a packet may be sent.
  virtual bool prepare() = 0;
  // After prepare(): the next packet, which now counts as sent. False if it has failed.
  [[nodiscard]] virtual bool take(RequestPacket& packet) = 0;
  // In any order, and maybe more than once.
  virtual void receive(const wire::Packet& packet) = 0;
  // Completes all that is posted, as flushed.
  virtual void flush() = 0;
  // Forgets all that is posted, for a connection that begins anew.
  virtual void reset() = 0;
};

}  // namespace verbline
