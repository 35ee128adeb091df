#pragma once

#include "base/time.hpp"

namespace verbline {

// Tells congestion from random loss. A queue drops packets only when it is full, so the loss that
// remains while it is short is random, and loss beyond that rate has grown with the load.
// Amounts are in packets.
class LossClassifier {
 public:
  explicit LossClassifier(Duration host_jitter);

  // Below this queueing delay, the queue is far from full.
  Duration short_queue() const { return short_queue_; }
  // Whether it has been short for long enough that the losses found now happened meanwhile.
  bool queue_is_short() const;
  double random_loss() const;

  // For each acknowledgement. True if its losses are congestion.
  bool is_congestion(double delivered, double lost);
  // Once a round trip, with the totals of that round. `base` is the round trip with no queue.
  void on_round(Duration base, Duration queueing_delay, double marked_share, double delivered,
                double lost);

 private:
  static constexpr int rounds_for_short_queue = 4;

  Duration least_short_queue_;
  // The longest queueing delay of late, which is at most what the queue holds.
  Duration peak_delay_{};
  Duration short_queue_{};
  // For this many more rounds, the path is known to mark packets.
  int marking_rounds_ = 0;
  int short_rounds_ = rounds_for_short_queue;
  // While the queue was short. Both fade.
  double sent_ = 0;
  double lost_ = 0;
  // Losses beyond the tolerated rate: a cumulative sum test (Page, 1954).
  double excess_ = 0;
};

}  // namespace verbline
