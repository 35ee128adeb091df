#pragma once

#include "base/time.hpp"

namespace verbline {

// Kept apart from time.hpp, since the protocol layers are told the time and never read it.
inline Instant clock_now() { return std::chrono::steady_clock::now(); }

}  // namespace verbline
