#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "memory/memory_table.hpp"
#include "verbs/mappings.hpp"

namespace verbline {
class Device;
}

namespace verbline::verbs {

class MemoryWatch;

// The memory of one region, and what has happened to it since. Only the parts that have gone are
// refused: a registration cache merges buffers into one region, and frees them one by one.
class WatchedMemory final : public Backing {
 public:
  // The engine must not be locked, here or in the destructor.
  WatchedMemory(Device& device, const Extent& extent);
  WatchedMemory(const WatchedMemory&) = delete;
  WatchedMemory& operator=(const WatchedMemory&) = delete;
  ~WatchedMemory() override;

 private:
  friend class MemoryWatch;

  // Regions by the bit width of their size, then by their start.
  using Index = std::multimap<std::pair<int, std::uintptr_t>, WatchedMemory*>;

  bool still_holds(const std::uint8_t* memory, std::uint64_t length, bool writing) override;
  bool is_reachable(AddressRange wanted, bool writing);
  bool is_there(AddressRange range, bool writing);

  // These three and the members from `lost_` on are for holders of the watch's lock.
  void lose(AddressRange range);
  void doubt(AddressRange range);
  void update();

  MemoryWatch& watch_;
  const AddressRange range_;
  const bool writable_;
  // It follows the address space, so what is mapped there next is its memory too.
  const bool on_demand_;
  // Whether the kernel reports its unmapping.
  bool subscribed_ = false;
  std::atomic<bool> complained_{false};

  // Unmapped for good. When there are more such parts than this, the nearest grow together.
  std::array<AddressRange, 4> lost_{};
  // The kernel must be asked before this part is touched.
  AddressRange doubtful_;
  unsigned doubts_ = 0;
  unsigned changes_under_way_ = 0;
  std::uint64_t serial_ = 0;
  Index::iterator place_;
};

}  // namespace verbline::verbs
