#pragma once

#include <memory>
#include <string>

#include "link/link.hpp"

namespace verbline {

// Wraps a link so that the packets it sends and receives also go to a pcap file. Processes that
// have one path open at the same time share the file; the first of them empties it. Throws Failure
// if it cannot be written. Apply impair() on top, so that the file shows what really left.
std::unique_ptr<Link> capture(std::unique_ptr<Link> link, const std::string& path);

}  // namespace verbline
