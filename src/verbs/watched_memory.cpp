#include "verbs/watched_memory.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "verbs/memory_watch.hpp"

namespace verbline::verbs {

WatchedMemory::WatchedMemory(Device& device, const Extent& extent)
    : watch_(MemoryWatch::acquire(device)),
      range_(AddressRange::of(extent.memory, extent.length)),
      writable_((extent.access & IBV_ACCESS_LOCAL_WRITE) != 0),
      on_demand_((extent.access & IBV_ACCESS_ON_DEMAND) != 0),
      subscribed_(watch_.subscribe(range_)) {
  watch_.add(*this);
}

WatchedMemory::~WatchedMemory() { watch_.remove(*this); }

bool WatchedMemory::still_holds(const std::uint8_t* memory, std::uint64_t length, bool writing) {
  if (is_reachable(AddressRange::of(memory, length), writing)) return true;
  if (!complained_.exchange(true)) {
    log::error(
        "a request was refused: the program has unmapped or protected the memory at {}, which is "
        "still registered; deregister it first",
        static_cast<const void*>(memory));
  }
  return false;
}

bool WatchedMemory::is_reachable(AddressRange wanted, bool writing) {
  std::unique_lock lock = watch_.lock();
  const auto is_wanted = [wanted](AddressRange part) { return part.overlaps(wanted); };
  if (std::ranges::any_of(lost_, is_wanted)) return false;
  if (changes_under_way_ > 0 && watch_.is_changing(wanted, writing)) return false;
  if (!is_wanted(doubtful_)) return true;
  const AddressRange doubtful = doubtful_;
  const unsigned doubts = doubts_;
  lock.unlock();

  if (!is_there(doubtful, writable_)) return is_there(wanted.within(doubtful), writing);
  lock.lock();
  if (doubts_ == doubts) doubtful_ = {};
  update();
  return true;
}

bool WatchedMemory::is_there(AddressRange range, bool writing) {
  if (!Mappings().permit(range, writing)) return false;
  if (on_demand_) watch_.subscribe(range);
  return true;
}

void WatchedMemory::lose(AddressRange range) {
  range = range.within(range_);
  if (on_demand_) return doubt(range);
  if (range.empty()) return;
  // How much that is still there would be given up with it. A free place beats only a real cost.
  const auto cost = [range](AddressRange part) -> std::size_t {
    if (part.empty()) return 1;
    const AddressRange common = part.within(range);
    return common.begin > common.end ? 1 + common.begin - common.end : 0;
  };
  AddressRange& cheapest = *std::ranges::min_element(lost_, {}, cost);
  cheapest = cheapest.spanning(range);
  update();
}

void WatchedMemory::doubt(AddressRange range) {
  doubtful_ = doubtful_.spanning(range.within(range_));
  ++doubts_;
  update();
}

void WatchedMemory::update() {
  disturbed_ = changes_under_way_ > 0 || !doubtful_.empty() || !lost_.front().empty();
}

}  // namespace verbline::verbs
