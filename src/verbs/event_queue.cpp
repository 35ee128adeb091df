#include "verbs/event_queue.hpp"

#include <sys/eventfd.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

#include "base/log.hpp"
#include "device/setup_failure.hpp"

namespace verbline::verbs {

void Unacknowledged::add() {
  const std::lock_guard lock(mutex_);
  ++count_;
}

void Unacknowledged::acknowledge(unsigned count) {
  const std::lock_guard lock(mutex_);
  count_ -= std::min<std::uint64_t>(count, count_);
  if (count_ == 0) none_.notify_all();
}

void Unacknowledged::wait_for_none() {
  std::unique_lock lock(mutex_);
  if (count_ > 0) log::info("a destroy call waits for {} events to be acknowledged", count_);
  none_.wait(lock, [this] { return count_ == 0; });
}

EventQueue::EventQueue() : tokens_(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)) {
  if (!tokens_) {
    throw SetupFailure(errno, "cannot open an event descriptor: {}; raise 'ulimit -n'",
                       std::strerror(errno));
  }
  make_room(spare_entries);
}

void EventQueue::make_room(std::size_t count) {
  const std::lock_guard lock(mutex_);
  entries_.reserve(entries_.size() + count);
}

void EventQueue::push(const ibv_async_event& event, Unacknowledged* owner) noexcept {
  bool stored = false;
  try {
    const std::lock_guard lock(mutex_);
    entries_.push_back({event, owner});
    stored = true;
    entries_.reserve(entries_.size() + spare_entries);
  } catch (const std::bad_alloc&) {
    if (!stored) return log::write("out of memory: an event is lost");
  }
  // Not write(), which is a cancellation point: the caller holds the engine's lock.
  const std::uint64_t one = 1;
  syscall(SYS_write, tokens_.get(), &one, sizeof(one));
}

std::optional<ibv_async_event> EventQueue::take() {
  std::uint64_t token = 0;
  while (read(tokens_.get(), &token, sizeof(token)) > 0) {
    const std::lock_guard lock(mutex_);
    // The token's entry may have been dropped.
    if (entries_.empty()) continue;
    const Entry entry = entries_.pop_front();
    if (entry.owner) entry.owner->add();
    return entry.event;
  }
  return std::nullopt;
}

void EventQueue::retire(Unacknowledged& owner) {
  drop(owner);
  owner.wait_for_none();
}

void EventQueue::drop(const Unacknowledged& owner) {
  const std::lock_guard lock(mutex_);
  for (std::size_t left = entries_.size(); left > 0; --left) {
    const Entry entry = entries_.pop_front();
    if (entry.owner != &owner) {
      entries_.push_back(entry);
      continue;
    }
    // A reader may hold the token already, so this must not wait for it.
    std::uint64_t token = 0;
    const iovec into{&token, sizeof(token)};
    syscall(SYS_preadv2, tokens_.get(), &into, 1L, -1L, -1L, RWF_NOWAIT);
  }
}

}  // namespace verbline::verbs
