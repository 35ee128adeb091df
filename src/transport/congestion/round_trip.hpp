#pragma once

#include <algorithm>
#include <cstddef>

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

  Duration host_jitter() const { return host_jitter_; }
  bool known() const { return known_; }
  Duration smoothed() const { return smoothed_; }
  Duration variation() const { return variation_; }
  // With empty queues. Old minima expire, since routes change.
  Duration base() const { return std::min(least_, previous_least_); }
  // The pause after this share of a window. A long path may hold far more than its queue does, so
  // there a window must not leave in bursts (RFC 9002, 7.7).
  Duration pacing_gap(double share) const {
    return base() > longest_unpaced ? spread(base(), share) : Duration::zero();
  }
  static Duration spread(Duration round_trip, double share) {
    return from_seconds(seconds_in(round_trip) * share / pacing_gain);
  }
  // A credit is what a receiver can hold. On a long path more may be in flight.
  std::size_t stretch_credit(std::size_t credit) const {
    if (!known_) return credit;
    const double scale = std::max({1.0, seconds_in(base()) / seconds_in(drain_time),
                                   seconds_in(smoothed_) / seconds_in(longest_receiver_queue)});
    return static_cast<std::size_t>(static_cast<double>(credit) * scale);
  }
  // The silence after which something must have been lost.
  Duration probe_timeout() const { return 2 * smoothed_ + 4 * variation_ + host_jitter_ / 8; }

 private:
  static constexpr Duration epoch = 10s;
  static constexpr Duration longest_unpaced = 2ms;
  static constexpr double pacing_gain = 1.25;
  // A receiver is taken to empty its buffer in the first of these times, and a queue that takes
  // longer than the second is the network's.
  static constexpr Duration drain_time = 100us;
  static constexpr Duration longest_receiver_queue = 500us;

  Duration host_jitter_;
  Duration smoothed_ = std::max<Duration>(host_jitter_, 100us);
  Duration variation_{};
  Duration least_ = smoothed_;
  Duration previous_least_ = smoothed_;
  Instant epoch_end_{};
  bool known_ = false;
};

}  // namespace verbline
