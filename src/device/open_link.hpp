#pragma once

#include <memory>
#include <vector>

#include "device/settings.hpp"
#include "link/link.hpp"

namespace verbline {

using Links = std::vector<std::unique_ptr<Link>>;

// The links that the settings ask for, one for each engine, with their capture and impairment.
// Fills in the addresses where the link supplies them. Throws Failure.
Links open_links(Settings& settings);

}  // namespace verbline
