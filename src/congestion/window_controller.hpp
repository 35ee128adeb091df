#pragma once

#include <array>
#include <cstddef>

#include "congestion/controller.hpp"

namespace verbline {

// Steers the median queueing delay to a target, and backs off earlier where switches mark. The
// median ignores a few slow paths, which are the path set's business. Loss counts only along with
// one of those signs, or when it is too heavy to be random.
class WindowController final : public Controller {
 public:
  WindowController(const RoundTrip& round_trip, std::size_t max_window);

  std::size_t window() const override { return static_cast<std::size_t>(window_); }
  Duration on_sent(std::size_t bytes, bool window_full, Instant now) override;
  void on_feedback(const Feedback& feedback, Instant now) override;
  void on_notification(Instant now) override;

 private:
  // What was seen in about one round trip.
  struct Round {
    Instant start;
    std::size_t delivered = 0;
    std::size_t marked = 0;
    std::size_t lost = 0;
    bool notified = false;
    bool window_full = false;
    std::size_t sample_count = 0;
    std::array<Duration, 15> samples{};
  };

  void on_loss(const Feedback& feedback);
  double factor_for_round();
  bool loss_is_heavy();

  const RoundTrip& round_trip_;
  double max_window_;
  double window_;
  Round round_;
  // The share of marked bytes, smoothed over rounds.
  double usual_marks_ = 0;
  // Whether the last round met more queueing than is wanted.
  bool congested_ = false;
  // Since loss was last judged, which takes more packets than a round may have.
  std::size_t delivered_ = 0;
  std::size_t lost_ = 0;
};

}  // namespace verbline
