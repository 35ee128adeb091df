#pragma once

#include <optional>
#include <vector>

#include "device/address_table.hpp"

// What the kernel knows about this network namespace. Nothing here uses netlink, which sandboxes
// often deny.
namespace verbline::host_network {

// The addresses of interfaces that are up, likeliest to reach other hosts first: IPv4 on the
// default route, other IPv4, IPv6, and loopback before link-local. Throws Failure.
std::vector<LocalAddress> addresses();

// The source address that the host's routes pick. Sends nothing.
std::optional<Address> route_source(const Address& destination);

}  // namespace verbline::host_network
