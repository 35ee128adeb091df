#pragma once

#include <cstddef>

#include "link/dpdk/port_plan.hpp"

namespace verbline::dpdk {

// Recognises the port's driver, completes its arguments, and works out the sizes that follow from
// them. `mtu` is zero for the port's own. Throws Failure.
void add_device_defaults(PortPlan& plan, std::size_t mtu);

}  // namespace verbline::dpdk
