#pragma once

#include <infiniband/verbs.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "base/ring.hpp"

namespace verbline::verbs {

// The events that a program has taken for one object and not yet acknowledged. The object must
// outlive them.
class Unacknowledged {
 public:
  void add();
  void acknowledge(unsigned count);
  // A cancellation point.
  void wait_for_none();

 private:
  std::mutex mutex_;
  std::condition_variable none_;
  std::uint64_t count_ = 0;
};

// Asynchronous or completion events, behind a descriptor that is readable while there are any.
class EventQueue {
 public:
  // Throws Failure.
  EventQueue();

  int descriptor() const { return tokens_.get(); }

  // `owner` is null for an event about the port.
  void push(const ibv_async_event& event, Unacknowledged* owner) noexcept;
  // Waits as read() does: it honours O_NONBLOCK and SA_RESTART, and is a cancellation point.
  // Gives nothing and sets errno if it fails.
  std::optional<ibv_async_event> take();
  // Drops the owner's events that nobody has taken, and waits for the others' acknowledgement.
  void retire(Unacknowledged& owner);

 private:
  struct Entry {
    ibv_async_event event;
    Unacknowledged* owner;
  };

  void drop(const Unacknowledged& owner);

  // A semaphore with one token for each entry.
  Descriptor tokens_;
  std::mutex mutex_;
  Ring<Entry> entries_;
};

}  // namespace verbline::verbs
