#pragma once

#include <memory>

#include "link/link.hpp"

namespace verbline {

// Sends packets for this user's processes in this network namespace through shared memory, and all
// others through `udp`, a link of open_udp_link(). Throws Failure.
std::unique_ptr<Link> with_same_host(std::unique_ptr<Link> udp);

}  // namespace verbline
