#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/time.hpp"

// Spinning is the quickest way to wait, unless the other end needs the same core to answer.
namespace verbline {

// When a program that polls in vain offers its core to others.
class CallerSpin {
 public:
  // After an empty poll. Never twice in a row, so that the poll after a yield returns.
  bool should_yield(Duration quiet) {
    if (takes_turns_.load(std::memory_order_relaxed)) return ++idle_polls_ % polls_per_turn == 0;
    return quiet > patience && ++idle_polls_ % polls_per_yield == 0;
  }

  // Needs no lock. A quick return means that nobody wanted the core, and a slow one that it went to
  // a program which computes, and would keep it as long again.
  void on_yielded(Duration away) {
    takes_turns_.store(away > 2us && away < 500us, std::memory_order_relaxed);
  }

 private:
  static constexpr Duration patience = 30us;
  static constexpr unsigned polls_per_yield = 8;
  // A program may look at a few queues before the one that has its answer.
  static constexpr unsigned polls_per_turn = 4;

  std::atomic<bool> takes_turns_{false};
  unsigned idle_polls_ = 0;
};

// Whether the progress thread spins for more after a packet. Each spin in vain doubles the number
// of chances that it then passes up.
class ThreadSpin {
 public:
  bool goes_on(bool worked, Duration quiet) {
    if (worked) {
      if (state_ == State::spinning) misses_ = 0;
      state_ = State::working;
      return true;
    }
    if (state_ == State::working) {
      state_ = skips_ == 0 ? State::spinning : State::resting;
      skips_ -= std::min(skips_, 1U);
    }
    if (state_ == State::spinning && quiet >= longest) {
      state_ = State::resting;
      skips_ = (1U << misses_) - 1;
      misses_ = std::min(misses_ + 1, most_misses);
    }
    return state_ == State::spinning;
  }

 private:
  static constexpr Duration longest = 100us;
  static constexpr unsigned most_misses = 7;

  enum class State : std::uint8_t { resting, working, spinning };

  State state_ = State::resting;
  unsigned misses_ = 0;
  unsigned skips_ = 0;
};

}  // namespace verbline
