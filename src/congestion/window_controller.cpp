#include "congestion/window_controller.hpp"

#include <algorithm>
#include <cmath>

namespace verbline {
namespace {

constexpr double initial_window = 128 * 1024;
// Below one packet the window is kept by pacing, so that a large incast still fits a switch.
constexpr double min_window = 256;
// A change shows in the samples a whole round later, so correct half the error at a time.
constexpr double delay_gain = 0.5;
// Marks on fewer packets than this mean a few hot paths, and spraying moves away from those.
constexpr double tolerated_marks = 0.5;
constexpr double mark_gain = 0.25;
constexpr double heavy_loss = 0.2;
constexpr double heavy_loss_factor = 0.7;
constexpr std::size_t bytes_to_judge_loss = 256 * 1024;

}  // namespace

WindowController::WindowController(const RoundTrip& round_trip, std::size_t max_window)
    : round_trip_(round_trip),
      max_window_(std::max(min_window, static_cast<double>(max_window))),
      window_(std::min(initial_window, max_window_)) {}

Duration WindowController::on_sent(std::size_t bytes, bool window_full, Instant /*now*/) {
  round_.window_full |= window_full;
  const double windows = static_cast<double>(bytes) / window_;
  if (windows <= 1) return {};
  return from_seconds(seconds_in(round_trip_.smoothed()) * windows);
}

void WindowController::on_feedback(const Feedback& feedback, Instant now) {
  round_.delivered += feedback.delivered_bytes;
  round_.marked += feedback.marked_bytes;
  delivered_ += feedback.delivered_bytes;
  lost_ += feedback.lost_bytes;
  if (feedback.round_trip) {
    round_.samples[round_.sample_count++ % round_.samples.size()] = *feedback.round_trip;
  }
  if (round_.sample_count == 0 || now - round_.start < round_trip_.smoothed()) return;

  const double factor = factor_for_round();
  if (factor < 1 || round_.window_full) {
    // Growing by the square root favours the smaller of two senders, so shares converge.
    const double fair_step = round_.window_full ? 8 * std::sqrt(window_) : 0;
    window_ = std::clamp(window_ * factor + fair_step, min_window, max_window_);
  }
  round_ = {.start = now};
}

void WindowController::on_notification(Instant /*now*/) { round_.notified = true; }

double WindowController::factor_for_round() {
  const auto samples = round_.samples.begin();
  const auto count = std::min(round_.sample_count, round_.samples.size());
  std::nth_element(samples, samples + count / 2, samples + count);
  const double median = std::max(seconds_in(samples[count / 2]), 1e-9);
  const double target = seconds_in(round_trip_.base() + round_trip_.target_delay());
  const double marks = round_.notified
                           ? 1
                           : static_cast<double>(round_.marked) /
                                 static_cast<double>(std::max<std::size_t>(round_.delivered, 1));

  double factor = 1 + delay_gain * (target - median) / std::max(target, median);
  if (marks > tolerated_marks) {
    factor = std::min(factor, 1 - mark_gain * (marks - tolerated_marks));
  } else if (factor > 1) {
    factor = 1 + (factor - 1) * (1 - marks / tolerated_marks);
  }
  return loss_is_heavy() ? std::min(factor, heavy_loss_factor) : factor;
}

// A shallow queue that does not mark overflows before any delay shows.
bool WindowController::loss_is_heavy() {
  const std::size_t total = delivered_ + lost_;
  if (total < bytes_to_judge_loss) return false;
  const bool heavy = static_cast<double>(lost_) > heavy_loss * static_cast<double>(total);
  delivered_ = lost_ = 0;
  return heavy;
}

}  // namespace verbline
