#pragma once

#include <memory>
#include <string>

#include "base/descriptor.hpp"
#include "link/link.hpp"

namespace verbline {

// Opens a pcap file for appending. It is emptied unless some process has it open in this way, so a
// launcher that keeps the descriptor gathers all its processes in one file. Throws Failure.
Descriptor open_capture_file(const std::string& path);

// Wraps a link so that the packets it sends and receives also go to that file. Apply impair() on
// top, so that the file shows what really left.
std::unique_ptr<Link> capture(std::unique_ptr<Link> link, const std::string& path);

}  // namespace verbline
