#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/time.hpp"

namespace verbline {

// Decides whether an acknowledgement waits for the program's reply, which halves the packets of a
// conversation. It waits only where replies have been prompt, and each wait in vain doubles the
// evidence that it asks for.
class AckHold {
 public:
  explicit AckHold(Duration host_jitter) : limit_(std::min<Duration>(host_jitter, 100us)) {}

  Instant deadline() const { return holding_ ? arrival_ + limit_ : never; }

  // Asked whenever an acknowledgement is owed that could wait.
  bool keeps(Instant now) {
    if (std::exchange(answered_, false)) return false;
    if (!holding_) {
      arrival_ = now;
      holding_ = prompt_replies_ >> misses_ > 0 && limit_ > Duration::zero();
    } else if (now >= deadline()) {
      misses_ =
          prompt_replies_ == most_replies ? 0 : std::min<std::uint8_t>(misses_ + 1, max_misses);
      prompt_replies_ = 0;
      holding_ = false;
    }
    return holding_;
  }

  void on_request_sent(Instant now) {
    if (now - arrival_ <= limit_ && prompt_replies_ < most_replies) ++prompt_replies_;
    arrival_ = {};
    answered_ = std::exchange(holding_, false);
  }

  void on_nothing_held() { holding_ = answered_ = false; }

 private:
  static constexpr std::uint8_t max_misses = 8;
  static constexpr std::uint16_t most_replies = 2 << max_misses;

  Duration limit_;
  Instant arrival_;
  std::uint16_t prompt_replies_ = 0;
  std::uint8_t misses_ = 0;
  bool holding_ = false;
  bool answered_ = false;
};

}  // namespace verbline
