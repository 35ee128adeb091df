#pragma once

#include <algorithm>

#include "base/time.hpp"

namespace verbline {

// The round-trip time to one peer, over all paths.
class RoundTrip {
 public:
  explicit RoundTrip(Duration host_jitter) : host_jitter_(host_jitter) {}

  void add(Duration sample, Instant now) {
    if (now >= epoch_end_) {
      previous_least_ = known_ ? least_ : sample;
      least_ = sample;
      epoch_end_ = now + epoch;
    }
    least_ = std::min(least_, sample);
    if (!known_) {
      known_ = true;
      smoothed_ = sample;
      variation_ = sample / 2;
    }
    variation_ += (std::chrono::abs(sample - smoothed_) - variation_) / 8;
    smoothed_ += (sample - smoothed_) / 8;
  }

  bool known() const { return known_; }
  Duration smoothed() const { return smoothed_; }
  Duration variation() const { return variation_; }
  // With empty queues. Old minima expire, since routes change.
  Duration base() const { return std::min(least_, previous_least_); }
  // The queueing delay to aim for: enough to keep every path busy through the hosts' hiccups.
  Duration target_delay() const { return std::max({least_target, host_jitter_, base() * 3 / 4}); }
  // The silence after which something must have been lost.
  Duration probe_timeout() const { return 2 * smoothed_ + 4 * variation_ + host_jitter_ / 8; }

 private:
  static constexpr Duration epoch = 10s;
  // Near and far senders must aim for the same queue, or the far ones starve the near.
  static constexpr Duration least_target = 16us;

  Duration host_jitter_;
  Duration smoothed_ = std::max<Duration>(host_jitter_, 100us);
  Duration variation_{};
  Duration least_ = smoothed_;
  Duration previous_least_ = smoothed_;
  Instant epoch_end_{};
  bool known_ = false;
};

}  // namespace verbline
