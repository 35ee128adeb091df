#include "transport/congestion/window_controller.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace verbline {
namespace {

// Below one packet the window is kept by pacing, so that a large incast still fits a switch.
constexpr double min_window = 256;
// A smaller window is paced. Whole packets would round it up, and a full queue favours whoever
// sends just as a packet has left it.
constexpr double least_unpaced_packets = 20;
// A change shows in the samples a whole round later, so correct half the error at a time.
constexpr double delay_gain = 0.5;
constexpr double slow_start_gain = 0.5;
// As in HyStart++ (RFC 9406, 4.3).
constexpr Duration max_slow_start_delay = 4ms;
// Queue pairs time out after about half a second, so we build no queue that comes near that.
constexpr Duration max_own_delay = 100ms;
// Marks on fewer packets than this mean a few hot paths, and spraying moves away from those.
constexpr double tolerated_marks = 0.25;
constexpr double mark_gain = 0.5;
constexpr double marks_smoothing = 0.125;
// A queue that marks only when it is this long expects the response to a loss (RFC 3168, 5).
constexpr Duration least_classic_marking_delay = 1ms;
// Where switches mark, growing by this times the root of the window favours the smaller sender.
constexpr double fair_step_gain = 16;
constexpr double least_marks_for_fair_step = 0.01;
// So few double in a round or two once the queue has gone.
constexpr double few_packets = 4;

}  // namespace

// The median ignores a few slow paths, which are the path set's business.
Duration WindowController::Round::median_round_trip() {
  const auto count = std::min(sample_count, samples.size());
  std::nth_element(samples.begin(), samples.begin() + count / 2, samples.begin() + count);
  return samples[count / 2];
}

double WindowController::Round::marked_share() const {
  if (notified) return 1;
  return static_cast<double>(marked) / static_cast<double>(std::max<std::size_t>(delivered, 1));
}

WindowController::WindowController(const RoundTrip& round_trip, std::size_t max_window)
    : round_trip_(round_trip),
      cubic_(min_window, static_cast<double>(max_window)),
      losses_(round_trip.host_jitter()) {}

Duration WindowController::on_sent(std::size_t bytes, bool window_full, Instant /*now*/) {
  const double windows = static_cast<double>(bytes) / cubic_.window();
  const bool small = cubic_.window() < least_unpaced_packets * packet_;
  round_.sent += bytes;
  // Pacing may keep a window from ever filling (RFC 9002, 7.8).
  const Duration gap =
      small ? RoundTrip::spread(round_trip_.smoothed(), windows) : round_trip_.pacing_gap(windows);
  round_.window_full |= window_full || (gap > Duration::zero() && 2 * round_.sent > window());
  return gap;
}

void WindowController::on_feedback(const Feedback& feedback, Instant now) {
  round_.packet = std::max(round_.packet, feedback.packet_bytes);
  packet_ = std::max<double>(packet_, round_.packet);
  round_.delivered += feedback.delivered_bytes;
  round_.marked += feedback.marked_bytes;
  round_.lost += feedback.lost_bytes;
  on_losses(feedback, now);
  if (feedback.round_trip) {
    round_.samples[round_.sample_count++ % round_.samples.size()] = *feedback.round_trip;
  }
  if (round_.delivered > 0 && now - round_.start >= round_trip_.smoothed()) end_round(now);
}

// Paths with unequal queues reorder, so a cut is taken back if nothing was lost (RFC 9438, 4.9).
void WindowController::on_losses(const Feedback& feedback, Instant now) {
  if (undo_ && feedback.found_bytes > 0 && feedback.found_sent >= undo_->cubic.last_cut()) {
    undo_->lost -= static_cast<double>(feedback.found_bytes);
    if (undo_->lost <= 0) cubic_ = std::exchange(undo_, std::nullopt)->cubic;
  }
  const auto lost = static_cast<double>(feedback.lost_bytes);
  if (losses_.is_congestion(packets(feedback.delivered_bytes), packets(feedback.lost_bytes))) {
    if (feedback.lost_sent >= cubic_.last_cut()) undo_ = {cubic_};
    cubic_.on_congestion(lost, packet_, feedback.lost_sent, now);
    round_.congested = true;
  }
  if (undo_) undo_->lost += lost;
}

void WindowController::on_notification(Instant /*now*/) { round_.notified = true; }

void WindowController::end_round(Instant now) {
  packet_ = round_.packet;
  if (round_.sample_count > 0) {
    queueing_delay_ = std::max(round_.median_round_trip() - round_trip_.base(), Duration::zero());
  }
  const Duration delay = queueing_delay_;
  const double marks = round_.marked_share();
  losses_.on_round(round_trip_.base(), delay, marks, packets(round_.delivered),
                   packets(round_.lost));
  if (marks > 0) {
    cubic_.leave_slow_start();
    undo_.reset();
  }
  if (marks > 0 && delay >= least_classic_marking_delay) {
    cubic_.on_congestion(0, packet_, round_.start - round_trip_.smoothed(), now);
  } else {
    usual_marks_ += marks_smoothing * (marks - usual_marks_);
    // Linear in this round's marks, so that it averages the same for one packet as for many.
    const double cut = usual_marks_ > tolerated_marks
                           ? mark_gain * marks * (1 - tolerated_marks / usual_marks_)
                           : 0;
    const double step = round_.window_full && !round_.congested ? growth(delay, now) : 0;
    cubic_.set_window(cubic_.window() * (1 - cut) + step);
  }
  round_ = {.start = now};
}

double WindowController::growth(Duration queueing_delay, Instant now) {
  const double window = cubic_.window();
  if (queueing_delay > max_own_delay && window >= Cubic::initial_window) return 0;
  if (cubic_.in_slow_start() && queueing_delay < max_slow_start_delay) {
    return slow_start_gain * window;
  }
  const Duration span = std::min(now - round_.start, 2 * round_trip_.smoothed());
  double step = cubic_.step(static_cast<double>(round_.delivered), packet_, span);
  if (usual_marks_ > least_marks_for_fair_step ||
      (losses_.queue_is_short() && window < few_packets * packet_))
    step = fair_step_gain * std::sqrt(window);
  const Duration target = losses_.short_queue();
  if (queueing_delay >= target || !losses_.queue_is_short()) return step;
  const double room = seconds_in(target - queueing_delay) / seconds_in(round_trip_.base() + target);
  return step + window * delay_gain * room * std::max(0.0, 1 - usual_marks_ / tolerated_marks);
}

}  // namespace verbline
