#pragma once

#include <atomic>
#include <cstdint>

namespace verbline {

// Knows whether the memory behind a region is still what was registered. A NIC pins pages, but we
// reach them by address, and the program may unmap them without deregistering.
class Backing {
 public:
  virtual ~Backing() = default;

  bool holds(const std::uint8_t* memory, std::uint64_t length, bool writing) {
    const bool sure = !news_pending.load(std::memory_order_acquire) &&
                      !disturbed_.load(std::memory_order_acquire);
    return sure || still_holds(memory, length, writing);
  }

  // Set while some memory is known to have gone, but not yet whose.
  static inline constinit std::atomic<bool> news_pending{false};

 protected:
  virtual bool still_holds(const std::uint8_t* memory, std::uint64_t length, bool writing) = 0;

  std::atomic<bool> disturbed_{false};
};

}  // namespace verbline
