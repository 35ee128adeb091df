#pragma once

#include "link/dpdk/port_plan.hpp"

namespace verbline::dpdk {

// Starts the EAL, unless this or the host program has done so. It pins the calling thread, which
// must have a Messages. Throws Failure, and after a failed start the same one every time.
void start_eal(const PortPlan& plan);

}  // namespace verbline::dpdk
