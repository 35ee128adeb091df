#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "link/packet.hpp"
#include "link/udp/ip_socket.hpp"
#include "link/udp/seats.hpp"

namespace verbline::udp {

// Keeps the kernel sending this process's packets to its own socket, on an address that other
// processes may share. It needs nothing of them, so they may be stopped or killed.
//
// The kernel numbers the sockets on an address, and tells nobody. A new socket is the last, and the
// last takes the number of one that closes. So each process finds its index with probes, announces
// it, and attaches a program made from all announcements. While that program is out of date,
// packets reach the wrong process, which forwards them.
class Steering {
 public:
  Steering(int socket, const LocalAddress& local, std::vector<std::uint8_t> blocks);

  void set_blocks(std::vector<std::uint8_t> blocks);

  static bool is_probe(const InPacket& packet);
  void on_probe(const InPacket& packet);
  // One of our packets went to another process.
  void on_misdirected() { misdirected_ = true; }

  Instant deadline() const;
  void on_deadline(Instant now);

 private:
  void find_index();
  void send_probes(std::size_t count) const;
  void publish();

  int socket_;
  LocalAddress local_;
  std::vector<std::uint8_t> blocks_;
  SeatBoard board_;
  std::vector<Seat> others_;
  // As announced. A guess until a probe arrives.
  std::uint8_t index_ = 0;
  std::optional<std::uint8_t> lowest_probe_;
  bool misdirected_ = false;
  bool attached_ = false;
  Instant next_repair_{};
  Instant next_check_{};
};

}  // namespace verbline::udp
