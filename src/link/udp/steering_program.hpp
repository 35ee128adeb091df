#pragma once

#include <cstdint>
#include <span>

#include "link/udp/seats.hpp"

namespace verbline::udp {

// A packet to this queue pair number plus N, below 256, goes to the socket with index N.
inline constexpr std::uint32_t probe_qpn = 0xff0000;

// Makes the kernel give each packet for the socket's address to the seat of its block, and packets
// without a seat to any one. It replaces the program of every socket on that address.
bool attach_steering_program(int socket, std::span<const Seat> seats);

}  // namespace verbline::udp
