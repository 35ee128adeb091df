#include "runtime/device/handover.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

namespace verbline {
namespace {

// Setting the alarm takes up to 10 us in a virtual machine, so the lease is renewed late.
constexpr Duration renewal_margin = 25us;
// Calls that are closer together than this are back to back.
constexpr Duration short_gap = 5us;
constexpr Duration round_time = 2us;
constexpr int longest_stride = 32;
// A program that has polled in vain for this long is waiting, and not about to reply.
constexpr Duration idle_time = 15us;
// Waking the thread takes about this much of a core that the program may need.
constexpr Duration shortest_sleep = 20us;
constexpr Duration longest_sleep_on_polled_link = 1ms;
// A program that has called nothing for this long does not lose by a thread that lingers.
constexpr Duration dormancy = 10ms;
constexpr unsigned hand_backs_per_incident = 16;
constexpr unsigned bursts_to_catch_up = 64;

}  // namespace

// ---- The caller's side.

bool Handover::poll_with_clock(const CompletionQueue& queue) {
  const Instant now = begin_call();
  posts_in_a_row_ = 0;
  if (owner_ == Owner::thread) {
    // A program that has armed a queue empties it, and then sleeps.
    const bool armed = armed_at_ != never;
    polls_in_a_row_ = armed && !queue.empty() ? 0 : polls_in_a_row_ + 1;
    if (polls_in_a_row_ >= polls_to_drive && (!armed || now - armed_at_ > 2 * longest_wait)) {
      take_lease(now);
    }
  }
  // A datagram sender always finds completions, and must still receive for the whole process.
  const bool overdue = owner_ == Owner::caller && now - last_poll_ > longest_wait;
  if (!leads_round(queue, now) && !overdue) {
    end_call(now);
    return false;
  }
  const bool worked = (queue.empty() || overdue) && run_engine(now);
  if (!queue.empty() && hand_backs_ > 0 && engine_.unfinished_write() == now) finish_write(now);
  const bool idle = queue.empty() && !worked;
  if (idle && engine_.holds_acks() && now - last_work_ > idle_time) {
    give_up_on_reply();
    transmit(now);
  }
  end_call(now);
  return idle && should_yield(now);
}

// A program that polls several queues in turn, as UCX does, needs one system call for each round.
bool Handover::leads_round(const CompletionQueue& queue, Instant now) {
  const bool is_in_round = std::exchange(last_queue_, &queue) != &queue &&
                           now - std::max(last_poll_, last_work_) < round_time;
  if (!is_in_round || !queue.empty()) leading_queue_ = &queue;
  return leading_queue_ == &queue;
}

// Spinning is the quickest way to wait, unless the other end needs this core to answer. Never twice
// in a row, so that the poll after a yield returns.
bool Handover::should_yield(Instant now) {
  if (shares_core_ && owner_ == Owner::caller) return ++empty_polls_ % 4 == 0;
  return now - last_work_ > 2 * idle_time && ++empty_polls_ % 8 == 0;
}

// A quick return means that nobody wanted the core. A slow one means that it went to a program
// which computes, and would keep it as long again.
void Handover::on_yield(Duration away) { shares_core_ = away > 2us && away < lease; }

// The caller may now spin on memory, so finish receiving this message first.
void Handover::finish_write(Instant start) {
  for (Instant now = system_.now(); engine_.unfinished_write() == start; now = system_.now()) {
    if (now - last_work_ > longest_wait / 2 || now - start > 2 * lease) return;
    if (system_.has_waiting_callers()) return;
    run_engine(now);
    end_call(now);
  }
}

void Handover::hand_back() {
  // The answer came with the completion, so there is nothing to spin for.
  if (got_request_ && engine_.unfinished_write() == never) return;
  --hand_backs_;
  handed_back_ = true;
  end_lease();
  end_call(system_.now());
}

void Handover::post_with_clock() {
  const Instant previous_call = last_call_;
  const Instant now = begin_call();
  if (request_time_ != never) on_reply();
  const bool back_to_back = owner_ == Owner::caller || now - previous_call <= short_gap;
  posts_in_a_row_ = back_to_back ? std::min(posts_in_a_row_ + 1, posts_to_drive) : 1;
  const bool in_long_run = posts_in_a_row_ == posts_to_drive;
  if (in_long_run && owner_ == Owner::thread && armed_at_ == never) take_lease(now);

  if (owner_ == Owner::caller && now - last_poll_ > longest_wait) {
    run_engine(now);
  } else if (!may_defer(in_long_run)) {
    transmit(now);
  } else if (engine_.posts_can_wait(in_long_run)) {
    deferred_since_ = std::min(deferred_since_, now);
  } else {
    end_deferral(now);
    if (engine_.transmit_batches(now)) note_work();
    if (engine_.has_output()) deferred_since_ = now;
  }
  end_call(now);
}

bool Handover::may_defer(bool in_long_run) {
  if (owner_ == Owner::thread) return in_long_run;
  if (deferring_.allows()) return true;
  if (engine_.posts_can_wait(in_long_run)) deferring_.on_skip();
  return false;
}

void Handover::on_setup() {
  const Instant now = system_.now();
  transmit(now);
  if (owner_ == Owner::thread) end_call(now);
}

void Handover::on_arm() {
  const Instant now = armed_at_ = begin_call();
  end_lease();
  transmit(now);
  end_call(now);
}

void Handover::poll_if_overdue() {
  const Instant now = system_.now();
  if (now - last_poll_ > longest_wait) run_engine(now);
}

void Handover::catch_up() {
  engine_.look_everywhere();
  for (unsigned bursts = 0; bursts < bursts_to_catch_up && run_engine(system_.now());) ++bursts;
}

Instant Handover::begin_call() {
  const Instant now = system_.now();
  const Duration gap = now - std::exchange(last_call_, now);
  if (gap > longest_wait && owner_ == Owner::thread) polls_in_a_row_ = 0;
  longest_gap_ = std::max(longest_gap_, gap);
  if (calls_until_clock_ <= 0 || gap > short_gap) {
    stride_ = gap > short_gap || shares_core_ ? 1 : std::min(2 * stride_, longest_stride);
  }
  calls_until_clock_ = stride_;
  if (std::exchange(worked_, false)) last_work_ = now;
  if (request_time_ != never && now - request_time_ >= longest_wait) {
    give_up_on_reply();
    transmit(now);
  }
  return now;
}

// Sees to it that the thread wakes in time, should the caller never come back.
void Handover::end_call(Instant now) {
  // A burst takes long enough to count.
  longest_gap_ = std::max(longest_gap_, last_work_ - now);
  now = std::max(now, last_work_);
  last_call_ = now;
  if (owner_ == Owner::caller) {
    if (alarm_ - now > renewal_margin + std::min(longest_gap_, lease / 2)) return;
    longest_gap_ = {};
    return set_alarm(now + lease);
  }
  // An alarm in the past is waking the thread, and setting another would take that back.
  if (thread_awake_ || alarm_ <= now) return;
  const Instant due = deferred_since_ != never ? now + 2 * shortest_sleep : next_turn(now);
  if (due < alarm_) set_alarm(due);
}

// ---- Running the engine, and what waits in it.

bool Handover::run_engine(Instant now) {
  end_deferral(now);
  last_poll_ = now;
  const std::uint64_t requests = engine_.requests_received();
  const bool held_acks = engine_.holds_acks();
  const bool worked = engine_.poll(now);
  // The peer has asked again, or sent too much more.
  if (held_acks && !engine_.holds_acks()) stop_holding_acks();
  got_request_ = engine_.requests_received() != requests;
  if (worked) note_work();
  if (got_request_ && !engine_.holds_acks()) request_time_ = last_work_;
  if (engine_.holds_acks()) request_time_ = std::min(request_time_, std::max(now, last_work_));
  return worked;
}

void Handover::transmit(Instant now) {
  end_deferral(now);
  if (engine_.transmit(now)) note_work();
}

void Handover::note_work() { last_work_ = system_.now(); }

void Handover::end_deferral(Instant now) {
  if (deferred_since_ == never) return;
  if (now - std::exchange(deferred_since_, never) > longest_wait / 2) {
    deferring_.on_failure();
  } else {
    deferring_.on_success();
  }
}

// The program has posted soon after a request came. From now on acknowledgements wait for that.
void Handover::on_reply() {
  request_time_ = never;
  if (engine_.holds_acks()) holding_acks_.on_success();
  holding_acks_.on_skip();
  engine_.hold_acks(holding_acks_.allows());
  engine_.release_acks();
}

void Handover::give_up_on_reply() {
  request_time_ = never;
  if (engine_.holds_acks()) stop_holding_acks();
}

void Handover::stop_holding_acks() {
  holding_acks_.on_failure();
  engine_.hold_acks(false);
  engine_.release_acks();
}

// ---- Changing the owner.

void Handover::take_lease(Instant now) {
  assert(owner_ == Owner::thread);
  armed_at_ = never;
  handed_back_ = thread_awake_ = lingering_ = false;
  longest_gap_ = {};
  // What is left of an earlier lease saves setting the alarm.
  if (alarm_ > now + lease) set_alarm(now + lease);
  system_.set_owner(owner_ = Owner::caller);
}

void Handover::end_lease() {
  polls_in_a_row_ = posts_in_a_row_ = 0;
  if (owner_ == Owner::caller) system_.set_owner(owner_ = Owner::thread);
}

void Handover::set_alarm(Instant due) { system_.set_alarm(alarm_ = due); }

// ---- The thread's side.

bool Handover::run_thread(bool doorbell_rang) {
  const Instant now = system_.now();
  const bool lapsed = owner_ == Owner::caller && now >= alarm_;
  if (owner_ == Owner::caller) {
    if (!lapsed && !doorbell_rang) return false;
    end_lease();
    engine_.look_everywhere();
  }
  if (alarm_ <= now) alarm_ = never;
  if (request_time_ != never && now - request_time_ >= longest_wait) give_up_on_reply();

  const std::uint64_t sends = engine_.sends_received();
  const bool worked = run_engine(now);
  if (got_request_) {
    // Calls with a wait for a message between them are no run.
    polls_in_a_row_ = 0;
    if (armed_at_ == never) posts_in_a_row_ = 0;
    // Nobody spins on memory for a SEND.
    if (lapsed || std::exchange(handed_back_, false))
      hand_backs_ = engine_.sends_received() == sends ? hand_backs_per_incident : 0;
  }
  thread_awake_ = true;
  if (options_.busy || lingers(worked, now) || (worked && !options_.link_wakes)) return true;
  const Instant due = next_turn(now);
  if (due <= now) return true;
  if (due < alarm_) set_alarm(due);
  return thread_awake_ = false;
}

// After a packet, polling for the next is cheaper than being woken by it, if it comes.
bool Handover::lingers(bool worked, Instant now) {
  if (worked) {
    if (std::exchange(lingering_, false)) linger_.on_success();
    return may_linger_ = now - last_call_ > dormancy || engine_.unfinished_write() != never;
  }
  if (std::exchange(may_linger_, false)) {
    lingering_ = linger_.allows();
    linger_.on_skip();
  }
  if (lingering_ && now - last_work_ >= longest_wait) {
    lingering_ = false;
    linger_.on_failure();
  }
  return lingering_;
}

// When the thread must run although no packet wakes it.
Instant Handover::next_turn(Instant now) {
  if (options_.busy) return now;
  Instant due = engine_.deadline();
  if (engine_.holds_acks()) {
    request_time_ = std::min(request_time_, now);
    due = std::min(due, request_time_ + longest_wait);
  }
  if (options_.link_wakes) return due;
  // The longer such a link has been quiet, the less often it is looked at.
  const Duration quiet = now - last_work_;
  return std::min(due, now + std::clamp(quiet / 8, shortest_sleep, longest_sleep_on_polled_link));
}

void Handover::flush() {
  const Instant now = system_.now();
  engine_.hold_acks(false);
  engine_.release_acks();
  transmit(now);
}

}  // namespace verbline
