#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "link/ethernet/frame.hpp"

namespace verbline::ethernet {

struct PortProperties {
  Mac mac{};
  // The IP MTU.
  std::size_t mtu = 1500;
  // Frames that may arrive while nobody calls receive(), without loss.
  std::size_t receive_frames = 0;
  bool offloads_udp_checksum = false;
  // A kernel's batch of UDP datagrams may arrive whole, behind one set of headers, as on a veth.
  bool delivers_batches = false;
  // Where several engines share the port: see steer_among().
  std::size_t queue_index = 0;
  std::size_t queue_count = 1;
};

enum class PortState {
  down,
  // A point-to-point port with no peer yet. To programs it is up, like a switch with no other host.
  alone,
  up,
};

// Frames that the port lost since it was last asked.
struct PortDrops {
  std::uint64_t receive_overflow = 0;
  std::uint64_t send_overflow = 0;
  // Damaged, or longer than the MTU.
  std::uint64_t malformed = 0;
};

// Moves bursts of Ethernet frames. One thread at a time calls it, and no call throws or blocks.
class Port {
 public:
  virtual ~Port() = default;

  virtual const PortProperties& properties() const = 0;
  virtual PortState state() = 0;
  virtual PortDrops take_drops() = 0;
  // Replaces the multicast addresses to receive.
  virtual void accept_groups(std::span<const Mac> groups) = 0;

  // The next burst, valid until the next call.
  virtual std::span<const Bytes> receive(Instant now) = 0;

  // Queues a frame, which the caller fills before its next call. Null if the queue is full.
  virtual std::uint8_t* append(std::size_t size) = 0;
  // Has the port finish the UDP checksum of the IPv6 frame just appended, whose checksum field
  // holds the sum of the pseudo-header.
  virtual void offload_udp_checksum(std::size_t ethernet_header_size) = 0;
  // Sends as much of the queue as the hardware takes, and returns whether that was all of it.
  virtual bool flush(Instant now) = 0;
  // Where queue_count is above one: has the frame come out of the queue that it belongs to.
  virtual void loop_back(Bytes /*frame*/) {}

  // As those of Link.
  virtual int descriptor() const = 0;
  virtual Instant deadline() const = 0;
};

}  // namespace verbline::ethernet
