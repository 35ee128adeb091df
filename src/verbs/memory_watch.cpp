#include "verbs/memory_watch.hpp"

#include <pthread.h>

#include <bit>
#include <cstring>
#include <latch>
#include <system_error>

#include "base/thread.hpp"
#include "base/timed_lock.hpp"

namespace verbline::verbs {
namespace {

// For a lock whose holder may be this very thread, or one that a garbage collector has stopped.
constexpr Duration patience = 250ms;
// A mapping that is subscribed to no longer merges with new ones, and Linux allows a process
// 65,530 by default. The program keeps at least half of them.
constexpr std::size_t most_mappings = 28'000;
constexpr unsigned subscriptions_between_counts = 4096;

constinit std::atomic<MemoryWatch*> started{nullptr};

int width_of(AddressRange range) { return static_cast<int>(std::bit_width(range.size())); }

}  // namespace

MemoryWatch::MemoryWatch(Device& device) : device_(device) {
  if (!device.settings().userfaultfd) return;
  try {
    events_ = UnmapEvents::open();
    if (!events_) throw std::system_error(errno, std::generic_category());
    // Starting may need a lock that a thread which unmaps holds.
    const auto running = std::make_shared<std::latch>(1);
    start_thread("verbline-maps", [this, running] {
      running->count_down();
      follow_kernel();
    }).detach();
    running->wait();
  } catch (const std::system_error& cause) {
    events_ = {};
    log::info("only the preload's hooks will notice unmapped memory: no userfaultfd: {}",
              cause.what());
  }
}

MemoryWatch& MemoryWatch::acquire(Device& device) {
  device.check_own();
  if (MemoryWatch* watch = current()) return *watch;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    // For leak checkers.
    [[maybe_unused]] static MemoryWatch* volatile parents = nullptr;
    Backing::news_pending = false;
    if (MemoryWatch* watch = started.exchange(nullptr)) {
      watch->events_ = {};
      parents = watch;
    }
  });
  const auto engine = device.lock();
  if (!started) started = new MemoryWatch(device);
  return *started;
}

MemoryWatch* MemoryWatch::current() { return started.load(std::memory_order_acquire); }

// A region that starts before the range reaches into it from no further than its size allows.
template <typename Visitor>
void MemoryWatch::for_each_in(AddressRange range, Visitor&& visit) const {
  for (auto entry = regions_.begin(); entry != regions_.end();) {
    const int width = entry->first.first;
    const std::uintptr_t reach = width == 0 ? 0 : UINTPTR_MAX >> (UINTPTR_WIDTH - width);
    const auto last = regions_.lower_bound({width, range.end});
    entry = regions_.lower_bound({width, range.begin - std::min(range.begin, reach)});
    for (; entry != last; ++entry) {
      if (entry->second->range_.overlaps(range)) visit(*entry->second);
    }
    entry = regions_.lower_bound({width + 1, 0});
  }
}

// Taking a report lets the program go on, and map something else there.
void MemoryWatch::follow_kernel() {
  while (events_.wait()) {
    const std::lock_guard locked(mutex_);
    Backing::news_pending = true;
    if (const std::optional<AddressRange> unmapped = events_.take()) {
      forget_subscriptions(*unmapped);
      for_each_in(*unmapped, [&](WatchedMemory& region) { region.lose(*unmapped); });
    }
    Backing::news_pending = false;
  }
}

bool MemoryWatch::subscribe(AddressRange range) {
  if (!events_) return false;
  // Another thread may have unmapped what was here before, and that must not count against us.
  events_.wait_until_taken();
  if (range.empty() || is_subscribed(range)) return true;
  if (!has_mappings_to_spare()) return false;
  bool whole = true;
  Mappings mappings;
  for (std::uintptr_t address = range.begin; address < range.end;) {
    const std::optional<Mapping> mapping = mappings.skip_to(address);
    if (!mapping) return false;
    whole &= events_.subscribe(*mapping);
    address = mapping->end;
  }
  if (whole) remember_subscription(range.begin);
  return whole;
}

bool MemoryWatch::is_subscribed(AddressRange range) {
  const std::lock_guard locked(mutex_);
  return std::ranges::any_of(subscribed_, [range](auto known) { return known.contains(range); });
}

bool MemoryWatch::has_mappings_to_spare() {
  if (++subscriptions_tried_ % subscriptions_between_counts == 0) {
    std::size_t count = 0;
    for (Mappings mappings; count <= most_mappings && mappings.next();) ++count;
    if (!mappings_scarce_.exchange(count > most_mappings) && count > most_mappings) {
      log::info("only the preload's hooks will notice if newer mappings are unmapped: too many");
    }
  }
  return !mappings_scarce_;
}

// Asks anew, since other threads may have changed the mapping before the subscription held.
void MemoryWatch::remember_subscription(std::uintptr_t address) {
  std::unique_lock locked(mutex_);
  const std::uint64_t unmappings = unmappings_;
  locked.unlock();
  const std::optional<Mapping> mapping = Mappings().skip_to(address);
  locked.lock();
  if (mapping && unmappings == unmappings_) {
    subscribed_[next_subscribed_++ % subscribed_.size()] = *mapping;
  }
}

void MemoryWatch::forget_subscriptions(AddressRange unmapped) {
  ++unmappings_;
  std::ranges::replace_if(
      subscribed_, [unmapped](auto known) { return known.overlaps(unmapped); }, AddressRange());
}

void MemoryWatch::add(WatchedMemory& region) {
  WatchedMemory::Index one{{{width_of(region.range_), region.range_.begin}, &region}};
  const std::lock_guard locked(mutex_);
  region.serial_ = ++last_serial_;
  region.place_ = regions_.insert(one.extract(one.begin()));
}

void MemoryWatch::remove(WatchedMemory& region) {
  WatchedMemory::Index::node_type freed_later;
  const std::lock_guard locked(mutex_);
  freed_later = regions_.extract(region.place_);
}

void MemoryWatch::begin(MappingChange& change) {
  if (!lock_within(mutex_, patience)) return;
  const auto range = AddressRange::of(change.start_, change.length_);
  bool concerns_a_region = false;
  for_each_in(range, [&](WatchedMemory& region) {
    ++region.changes_under_way_;
    region.update();
    concerns_a_region = true;
  });
  if (change.kind_ == MappingChange::Kind::detaches) forget_subscriptions(range);
  if (concerns_a_region) {
    change.watch_ = this;
    change.serial_ = ++last_serial_;
    change.next_ = std::exchange(changes_, &change);
  }
  mutex_.unlock();
  if (!concerns_a_region) return;
  // An engine keeps no pointer into a region once it is unlocked.
  for (const auto& shard : device_.shards()) shard->progress.wait_for_holder(patience);
}

void MemoryWatch::end(MappingChange& change) {
  const auto range = AddressRange::of(change.start_, change.length_);
  const AddressRange unmapped{range.begin + std::min(change.kept_, range.size()), range.end};
  const std::lock_guard locked(mutex_);
  for_each_in(range, [&](WatchedMemory& region) {
    if (region.serial_ > change.serial_) return;
    if (!unmapped.empty()) {
      region.lose(unmapped);
    } else if (change.kind_ != MappingChange::Kind::may_unmap || !region.subscribed_) {
      region.doubt(range);
    }
    --region.changes_under_way_;
    region.update();
  });
  MappingChange** link = &changes_;
  while (*link != &change) link = &(*link)->next_;
  *link = change.next_;
}

bool MemoryWatch::is_changing(AddressRange range, bool writing) const {
  for (const MappingChange* change = changes_; change != nullptr; change = change->next_) {
    const bool forbids = writing || change->kind_ != MappingChange::Kind::forbids_writing;
    if (forbids && range.overlaps(AddressRange::of(change->start_, change->length_))) return true;
  }
  return false;
}

MappingChange::MappingChange(const void* start, std::size_t length, Kind kind)
    : start_(start), length_(length), kept_(length), kind_(kind) {
  MemoryWatch* const watch = MemoryWatch::current();
  if (watch != nullptr && length > 0) watch->begin(*this);
}

MappingChange::~MappingChange() {
  if (watch_ != nullptr) watch_->end(*this);
}

bool MappingChange::matters() { return MemoryWatch::current() != nullptr; }

// mprotect() and madvise() may have cut it into several mappings.
std::size_t MappingChange::segment_size(const void* start) {
  const auto begin = reinterpret_cast<std::uintptr_t>(start);
  Mappings mappings;
  const std::optional<Mapping> first = mappings.skip_to(begin);
  std::uintptr_t end = begin;
  for (auto part = first; part && part->shared && part->inode == first->inode;
       part = mappings.skip_to(end)) {
    end = part->end;
  }
  return end - begin;
}

}  // namespace verbline::verbs
