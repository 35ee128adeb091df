#pragma once

#include <pthread.h>

#include <chrono>
#include <mutex>

#include "base/time.hpp"

namespace verbline {

// For a caller that may hold the mutex already, or whose holder may be waiting for it. False if it
// was not free in time. No cancellation point.
[[nodiscard]] inline bool lock_within(std::mutex& mutex, Duration patience) {
  if (mutex.try_lock()) return true;
  const Duration due = std::chrono::system_clock::now().time_since_epoch() + patience;
  const timespec deadline{.tv_sec = due / 1s, .tv_nsec = (due % 1s).count()};
  return pthread_mutex_timedlock(mutex.native_handle(), &deadline) == 0;
}

}  // namespace verbline
