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
constexpr double tolerated_marks = 0.25;
constexpr double mark_gain = 0.5;
constexpr double marks_smoothing = 0.125;
// Growing by this times the root of the window favours the smaller of two senders.
constexpr double fair_step_gain = 16;
// Packets are paced once each is this share of the window, which whole packets would round up.
constexpr double paced_share = 0.3;
// Loss alone leaves a packet in flight; delay and marks decide on less.
constexpr double least_window_after_loss = 4096;
constexpr double heavy_loss = 0.2;
constexpr double heavy_loss_factor = 0.7;
constexpr std::size_t bytes_to_judge_loss = 256 * 1024;

}  // namespace

WindowController::WindowController(const RoundTrip& round_trip, std::size_t max_window)
    : round_trip_(round_trip),
      max_window_(std::max(min_window, static_cast<double>(max_window))),
      window_(std::min(initial_window, max_window_)) {}

Duration WindowController::on_sent(std::size_t bytes, bool window_full, Instant /*now*/) {
  const double windows = static_cast<double>(bytes) / window_;
  const bool paced = windows > paced_share;
  round_.window_full |= window_full || paced;
  if (!paced) return {};
  return from_seconds(seconds_in(round_trip_.smoothed()) * windows);
}

void WindowController::on_feedback(const Feedback& feedback, Instant now) {
  round_.delivered += feedback.delivered_bytes;
  round_.marked += feedback.marked_bytes;
  delivered_ += feedback.delivered_bytes;
  if (feedback.lost_bytes > 0) on_loss(feedback);
  if (feedback.round_trip) {
    round_.samples[round_.sample_count++ % round_.samples.size()] = *feedback.round_trip;
  }
  if (round_.sample_count == 0 || now - round_.start < round_trip_.smoothed()) return;

  const double factor = factor_for_round();
  if (factor < 1 || round_.window_full) {
    const double fair_step = round_.window_full ? fair_step_gain * std::sqrt(window_) : 0;
    window_ = std::clamp(window_ * factor + fair_step, min_window, max_window_);
  }
  round_ = {.start = now};
}

void WindowController::on_notification(Instant /*now*/) { round_.notified = true; }

// What a full queue has dropped is not replaced. This acts at once, before the resends leave.
void WindowController::on_loss(const Feedback& feedback) {
  lost_ += feedback.lost_bytes;
  round_.lost += feedback.lost_bytes;
  const bool marked = 2 * round_.marked > round_.delivered;
  if (!congested_ && !marked && 2 * static_cast<double>(round_.lost) <= window_) return;
  const double least = std::min(window_, least_window_after_loss);
  window_ = std::max(window_ - static_cast<double>(feedback.lost_bytes), least);
}

double WindowController::factor_for_round() {
  const auto samples = round_.samples.begin();
  const auto count = std::min(round_.sample_count, round_.samples.size());
  std::nth_element(samples, samples + count / 2, samples + count);
  const double median = std::max(seconds_in(samples[count / 2]), 1e-9);
  const double marks = round_.notified
                           ? 1
                           : static_cast<double>(round_.marked) /
                                 static_cast<double>(std::max<std::size_t>(round_.delivered, 1));

  usual_marks_ += marks_smoothing * (marks - usual_marks_);
  const double target = seconds_in(round_trip_.base() + round_trip_.target_delay());

  double factor = 1 + delay_gain * (target - median) / std::max(target, median);
  if (factor > 1) factor = 1 + (factor - 1) * std::max(0.0, 1 - usual_marks_ / tolerated_marks);
  // Linear in this round's marks, so that it averages the same for one packet as for many.
  if (usual_marks_ > tolerated_marks) {
    factor = std::min(factor, 1 - mark_gain * marks * (1 - tolerated_marks / usual_marks_));
  }
  congested_ = factor < 1;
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
