#pragma once

#include <memory>
#include <vector>

#include "link/ethernet/port.hpp"

namespace verbline::ethernet {

// Takes the queues of one port, each of which an engine will use from its own thread, and returns
// them so that every frame comes out where it belongs, whichever queue it arrived on. Queue i of n
// serves the blocks of queue pair numbers that leave i when divided by n. Throws Failure.
std::vector<std::unique_ptr<Port>> steer_among(std::vector<std::unique_ptr<Port>> queues);

}  // namespace verbline::ethernet
