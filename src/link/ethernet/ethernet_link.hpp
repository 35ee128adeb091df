#pragma once

#include <memory>

#include "link/ethernet/host_config.hpp"
#include "link/ethernet/port.hpp"
#include "link/link.hpp"

namespace verbline {

// A link that is a whole IP host on an Ethernet port. It does no I/O but through the port, and
// reads no clock. Throws Failure on a configuration that no host can have.
std::unique_ptr<Link> open_ethernet_link(std::string_view name,
                                         std::unique_ptr<ethernet::Port> port, HostConfig config);

}  // namespace verbline
