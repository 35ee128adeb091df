#pragma once

#include <chrono>

namespace verbline {

using Duration = std::chrono::nanoseconds;
// A point on the monotonic clock, or on the simulator's.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Instant never = Instant::max();

using namespace std::chrono_literals;

constexpr double seconds_in(Duration span) { return std::chrono::duration<double>(span).count(); }

constexpr Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace verbline
