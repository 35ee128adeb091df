#pragma once

#include <optional>

#include "link/ethernet/interface.hpp"

// The messages of ARP and of IPv6 neighbour discovery, which say the same things.
namespace verbline::ethernet {

struct Discovery {
  // `sender` is at `mac`. It is unspecified when a host only checks that `asked_for` is free.
  Address sender;
  Mac mac{};
  // Set in a request.
  std::optional<Address> asked_for;
};

std::optional<Discovery> parse_arp(Bytes payload);
// From an ICMPv6 packet whose checksum is right. Nothing if it is some other message.
std::optional<Discovery> parse_neighbour_discovery(const Header& frame, const ip::Packet& packet);

void solicit(Interface& interface, const Address& own, const Address& target);
void answer(Interface& interface, const Discovery& request);
// Tells every host that has `own` in its table where it is now.
void announce(Interface& interface, const Address& own);

// ff02::1
inline constexpr Address all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
// The group in which an IPv6 address is asked for.
Address solicited_node_group(const Address& address);

}  // namespace verbline::ethernet
