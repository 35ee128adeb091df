#pragma once

#include <array>
#include <cstdint>

#include "link/packet.hpp"

namespace verbline {

// The 40 bytes before a UD payload: the packet's IPv6 header, or 20 spare bytes and its IPv4
// header. Programs make the address handle for a reply from them.
using RoutingHeader = std::array<std::uint8_t, 40>;

RoutingHeader routing_header_of(const InPacket& packet);

}  // namespace verbline
