#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "device/device.hpp"
#include "verbs/mapping_change.hpp"
#include "verbs/unmap_events.hpp"
#include "verbs/watched_memory.hpp"

namespace verbline::verbs {

// Tells each region what happens to its memory. It hears of that in two ways: from the preload's
// hooks, before it happens, and from the kernel, just after, which misses nothing that the C
// library or the program does by system call.
//
// A thread that unmaps may hold any lock, the allocator's and the engine's included, while it waits
// for the watch. So a holder of the watch's lock allocates nothing and waits for nothing.
class MemoryWatch {
 public:
  // Starts it on first use. It lives until the process ends; a forked child starts another.
  static MemoryWatch& acquire(Device& device);
  // Null before that.
  static MemoryWatch* current();

  // Asks the kernel to report on the range. False if it will not.
  bool subscribe(AddressRange range);
  void add(WatchedMemory& region);
  void remove(WatchedMemory& region);

  void begin(MappingChange& change);
  void end(MappingChange& change);

  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  // For holders of the lock: whether a change under way forbids that access.
  bool is_changing(AddressRange range, bool writing) const;

 private:
  explicit MemoryWatch(Device& device);

  void follow_kernel();
  bool is_subscribed(AddressRange range);
  bool has_mappings_to_spare();
  void remember_subscription(std::uintptr_t address);
  void forget_subscriptions(AddressRange unmapped);
  template <typename Visitor>
  void for_each_in(AddressRange range, Visitor&& visit) const;

  Device& device_;
  UnmapEvents events_;
  std::atomic<unsigned> subscriptions_tried_{0};
  std::atomic<bool> mappings_scarce_{false};

  std::mutex mutex_;
  WatchedMemory::Index regions_;
  // A change is no concern of a region that was registered after it began: the address is in new
  // use.
  std::uint64_t last_serial_ = 0;
  MappingChange* changes_ = nullptr;
  // The latest mappings subscribed to, which spares most registrations a look at the kernel's list.
  std::array<AddressRange, 16> subscribed_{};
  std::size_t next_subscribed_ = 0;
  std::uint64_t unmappings_ = 0;
};

}  // namespace verbline::verbs
