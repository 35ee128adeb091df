#pragma once

#include <memory>
#include <string>

#include "link/link.hpp"

namespace verbline {

// Seals every packet that it sends, and passes up only packets that were sealed with a key of the
// file after `now`, each at most once. Packets grow by wire::sealing_overhead. Throws Failure.
std::unique_ptr<Link> encrypt(std::unique_ptr<Link> link, const std::string& key_file, Instant now);

}  // namespace verbline
