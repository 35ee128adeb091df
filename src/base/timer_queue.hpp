#pragma once

#include <cstddef>
#include <vector>

#include "base/time.hpp"

namespace verbline {

class TimerQueue;

// Wakes its owner no later than asked, and maybe earlier: the owner keeps its real deadlines and
// asks again when woken. Pushing a deadline back, the common case, therefore costs nothing.
class Timer {
 public:
  explicit Timer(TimerQueue& queue);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  virtual ~Timer();

  void wake_by(Instant deadline) {
    if (deadline < due_) advance_to(deadline);
  }

 private:
  friend class TimerQueue;

  virtual void on_timer(Instant now) = 0;
  void advance_to(Instant deadline);

  TimerQueue& queue_;
  Instant due_ = never;
  std::size_t position_ = 0;
};

// A binary heap of timers. It has room for every timer that exists, so arming never allocates.
class TimerQueue {
 public:
  Instant deadline() const { return heap_.empty() ? never : heap_.front()->due_; }
  // Fires each due timer, and returns whether there was one.
  bool fire(Instant now);

 private:
  friend class Timer;

  void remove(Timer& timer);
  void put(Timer& timer, std::size_t position);
  void sift_up(Timer& timer);
  void sift_down(Timer& timer);

  std::vector<Timer*> heap_;
  std::size_t timer_count_ = 0;
};

}  // namespace verbline
