#pragma once

#include "base/time.hpp"
#include "link/ethernet/interface.hpp"
#include "link/ethernet/neighbours.hpp"

namespace verbline::ethernet {

// Takes an ICMP or ICMPv6 packet for one of our addresses or groups: passes on neighbour
// discovery, answers a ping, and logs a router's complaint about the MTU.
void handle_icmp(Interface& interface, Neighbours& neighbours, const Header& frame,
                 const ip::Packet& packet, Instant now);

}  // namespace verbline::ethernet
