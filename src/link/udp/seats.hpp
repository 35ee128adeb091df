#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "wire/address.hpp"

namespace verbline::udp {

// Says that the socket with this index among those on an address serves this block of queue pair
// numbers. A process that has no block yet announces block zero.
struct Seat {
  std::uint8_t index = 0;
  std::uint8_t block = 0;

  friend auto operator<=>(const Seat&, const Seat&) = default;
};

// The seats on one address. Each is the name of a Unix socket, so it can be read while its owner is
// stopped, and is gone when its owner is.
class SeatBoard {
 public:
  explicit SeatBoard(const Address& address);

  // Replaces this process's seats.
  void announce(std::span<const Seat> seats);
  // The other processes' seats, sorted. Empty without /proc.
  std::vector<Seat> read_others() const;
  // Far cheaper than reading them again.
  bool all_remain(std::span<const Seat> seats) const;

 private:
  struct Announced {
    Seat seat;
    Descriptor socket;
  };

  std::string name_of(Seat seat) const;
  bool is_ours(Seat seat) const;

  std::string prefix_;
  std::vector<Announced> ours_;
};

}  // namespace verbline::udp
