#include "transport/congestion/loss_classifier.hpp"

#include <algorithm>
#include <cmath>

namespace verbline {
namespace {

// A queue is short below a third of its peak, for some rounds. A sender that has only ever seen it
// full takes a dip for an empty queue, and dips do not last.
constexpr int peak_per_short_queue = 3;
// Less than these two is a few packets' time, or jitter.
constexpr Duration least_short_queue = 10us;
constexpr int base_per_least_short_queue = 64;
// Hosts take some tens of microseconds to pass a batch, however empty the network is.
constexpr int host_jitter_per_least_short_queue = 32;
// A higher peak may only have been a host off its core.
constexpr Duration most_short_queue = 500us;
constexpr int rounds_to_forget_peak = 256;
constexpr double few_marks = 0.25;
// More than this is never random: bursts can overflow a queue that is short on average.
constexpr double max_tolerated_loss = 0.15;
// Random loss varies, so the test leaves this much room above its rate, and then this many packets.
constexpr double tolerance = 1.5;
constexpr double max_excess = 6;
// A few losses among a few packets prove nothing.
constexpr double ignored_losses = 3;
constexpr double prior_packets = 50;
constexpr double packets_to_forget = 10000;
constexpr double rounds_to_forget = 500;

}  // namespace

LossClassifier::LossClassifier(Duration host_jitter)
    : least_short_queue_(
          std::max(least_short_queue, host_jitter / host_jitter_per_least_short_queue)) {}

bool LossClassifier::queue_is_short() const { return short_rounds_ == rounds_for_short_queue; }

double LossClassifier::random_loss() const {
  return std::max(0.0, lost_ - ignored_losses) / (sent_ + prior_packets);
}

bool LossClassifier::is_congestion(double delivered, double lost) {
  if (lost == 0 && excess_ == 0) return false;
  const double tolerated = queue_is_short()
                               ? max_tolerated_loss
                               : std::min(tolerance * random_loss(), max_tolerated_loss);
  // It takes a few random losses to earn any room.
  const double allowed =
      queue_is_short() ? max_excess : std::clamp(lost_ - ignored_losses, 0.0, max_excess);
  excess_ = std::max(0.0, excess_ + lost - tolerated * (delivered + lost));
  const bool congestion = lost > 0 && excess_ > allowed;
  excess_ = std::min(excess_, allowed);
  return congestion;
}

void LossClassifier::on_round(Duration base, Duration queueing_delay, double marked_share,
                              double delivered, double lost) {
  peak_delay_ = std::max(queueing_delay, peak_delay_ - peak_delay_ / rounds_to_forget_peak);
  short_queue_ =
      std::min(most_short_queue, std::max({least_short_queue_, base / base_per_least_short_queue,
                                           peak_delay_ / peak_per_short_queue}));
  marking_rounds_ = marked_share > 0 ? rounds_to_forget_peak : std::max(marking_rounds_ - 1, 0);
  // A switch that marks at all marks most packets before it drops any.
  const bool far_from_full = marking_rounds_ > 0 && marked_share < few_marks;
  short_rounds_ = queueing_delay < (far_from_full ? 2 : 1) * short_queue_
                      ? std::min(short_rounds_ + 1, rounds_for_short_queue)
                      : 0;
  const double sent = delivered + lost;
  const double kept = std::exp(-sent / packets_to_forget - 1 / rounds_to_forget);
  sent_ *= kept;
  lost_ *= kept;
  const bool burst = lost > max_tolerated_loss * sent + 1;
  if (!queue_is_short() || burst) return;
  sent_ += sent;
  lost_ += lost;
}

}  // namespace verbline
