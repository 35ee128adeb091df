#pragma once

#include <memory>

#include "device/settings.hpp"
#include "link/link.hpp"

namespace verbline {

// The link that the settings ask for, with their capture and impairment. Fills in the addresses
// where the link supplies them. Throws Failure.
std::unique_ptr<Link> open_link(Settings& settings);

}  // namespace verbline
