#include "transport/multipath/recovery.hpp"

#include <algorithm>
#include <bit>
#include <cassert>

#include "wire/psn.hpp"

namespace verbline::multipath {
namespace {

constexpr int max_reordering_steps = 8;
constexpr int round_trips_to_narrow_reordering = 64;
constexpr int round_trips_to_forget_loss = 4;
// A dead path eats some probes and some answers, so the first few do not back off.
constexpr unsigned probes_before_backoff = 4;
constexpr unsigned max_probe_doublings = 20;
constexpr Duration longest_probe_interval = 1s;

// The frames of a flight whose numbers are below `end`.
std::uint64_t frames_before(const Flight& flight, std::uint64_t end) {
  const std::uint64_t count =
      std::clamp(end, flight.first, flight.first + flight.count) - flight.first;
  return (std::uint64_t{1} << count) - 1;
}

}  // namespace

Range Flight::range_of(unsigned frame) const {
  const std::size_t start = std::size_t{frame} * payload;
  return {range.offset + start, std::min<std::size_t>(payload, range.size - start)};
}

std::size_t Flight::cost_of(std::uint64_t frames) const {
  if (kind == Kind::light || kind == Kind::probe) return 0;
  const std::size_t last = frames >> (count - 1);
  return (std::popcount(frames) - last) * window_cost(payload) +
         last * window_cost(range_of(count - 1U).size);
}

std::size_t Recovery::on_sent(const Flight& flight) {
  assert(flight.count > 0 && flight.count <= Flight::max_frames);
  Flight& added = flights_.push_back(flight);
  added.first = std::exchange(next_number_, next_number_ + flight.count);
  added.sent = network_.now();
  AddressPair& pair = pairs_[flight.pair];
  AddressPair::Flights& own = pair.flights;
  if (flight.kind == Flight::Kind::probe) {
    // Its loss calls for nothing.
    added.lost = 1;
    if (own.unanswered_probes++ == 0) own.first_probe = added.sent;
    restart_probe_timer(pair);
    return 0;
  }
  // An idle pair is probed with the others. Its back-off must not hold up the frames that follow.
  if (own.frames == 0) own.unanswered_probes = std::min(own.unanswered_probes, 1U);
  added.outstanding = frames_before(added, next_number_);
  const std::size_t cost = added.cost_of(added.outstanding);
  cost_ += cost;
  frames_ += flight.count;
  own.cost += cost;
  own.frames += flight.count;
  added.behind = own.cost;
  if (own.probe_deadline == never || (own.unanswered_probes == 0 && cost > 0))
    restart_probe_timer(pair);
  return cost;
}

Flight* Recovery::find(std::uint64_t number) {
  const std::size_t index = flights_.partition_point(
      [&](const Flight& each) { return each.first + each.count <= number; });
  return index < flights_.size() && flights_[index].first <= number ? &flights_[index] : nullptr;
}

bool Recovery::on_ack(const wire::FrameHeader& header, const wire::FrameReport& report) {
  const std::uint64_t delivered =
      wire::widen<32>(header.delivered, stream_.delivered() / wire::stream_unit) *
      wire::stream_unit;
  if (delivered > stream_.sent()) return false;
  const bool has_news = header.latest != last_run_ || !report.runs.empty();
  if (!has_news && delivered <= stream_.delivered()) return true;
  if (header.latest.count > 0 && wire::widen<32>(header.latest.last, next_number_) >= next_number_)
    return false;
  last_run_ = header.latest;
  if (delivered > stream_.delivered()) stream_.on_delivered(delivered);

  for (std::size_t at = 0; at < report.marks.size(); at += 2) {
    const std::uint64_t number =
        wire::widen<16>(load_big_endian<std::uint16_t>(&report.marks[at]), next_number_);
    if (Flight* const flight = find(number))
      flight->marked |= std::uint64_t{1} << (number - flight->first);
  }
  for (std::size_t at = 0; at < report.runs.size(); at += wire::FrameRun::size) {
    on_run(wire::FrameRun::read(&report.runs[at]), std::nullopt);
  }
  on_run(header.latest, header.hold != wire::hold_unknown
                            ? std::optional(header.hold * wire::hold_unit)
                            : std::nullopt);
  if (touched_ != 0) detect_losses();
  conclude();
  return true;
}

void Recovery::on_run(wire::FrameRun run, std::optional<Duration> hold) {
  const std::uint64_t end = wire::widen<32>(run.last, next_number_) + 1;
  const std::uint64_t begin = end - run.count;
  if (flights_.empty() || end <= flights_.front().first || end > next_number_) return;
  std::size_t index = flights_.partition_point(
      [&](const Flight& each) { return each.first + each.count <= begin; });
  for (; index < flights_.size() && flights_[index].first < end; ++index) {
    Flight& flight = flights_[index];
    const std::uint64_t frames = frames_before(flight, end) & ~frames_before(flight, begin) &
                                 (flight.outstanding | flight.lost);
    if (frames == 0) continue;
    if (hold && flight.first + std::bit_width(frames) == end) {
      const Duration elapsed = network_.now() - flight.sent;
      const Duration round_trip = *hold < elapsed ? elapsed - *hold : elapsed;
      feedback_of(flight).round_trip = round_trip;
      if (flight.kind == Flight::Kind::data)
        pairs_[flight.pair].on_timed(round_trip, flight.behind);
    }
    on_arrived(flight, frames);
  }
}

void Recovery::on_arrived(Flight& flight, std::uint64_t frames) {
  const Instant now = network_.now();
  AddressPair& pair = pairs_[flight.pair];
  AddressPair::Flights& own = pair.flights;
  const bool is_probe = flight.kind == Flight::Kind::probe;
  const std::uint64_t newest = flight.first + std::bit_width(frames) - 1;
  const Duration elapsed = now - flight.sent;
  Feedback& feedback = feedback_of(flight);
  if (newest > own.arrived) {
    own.arrived = newest;
    own.arrived_sent = flight.sent;
    own.arrived_round_trip = is_probe ? pair.round_trip().smoothed() : elapsed;
    highest_arrived_ = std::max(highest_arrived_, newest);
  }
  own.arrived_on_path[flight.path] = std::max(own.arrived_on_path[flight.path], newest);
  own.unanswered_probes = 0;
  own.probe_deadline = never;
  if ((frames & flight.lost) != 0 && !is_probe) {
    on_spurious_loss(pair);
    feedback.found_bytes += flight.cost_of(frames & flight.lost);
    feedback.found_sent = flight.sent;
  }
  flight.lost &= ~frames;
  frames &= flight.outstanding;
  if (frames == 0) return;

  settle(flight, frames);
  if (flight.kind == Flight::Kind::light) return;
  pair.on_delivered(flight.range_of(std::countr_zero(frames)).size);
  feedback.marked_bytes += flight.cost_of(frames & flight.marked);
  // The last frame of a turn speaks for its path.
  if (frames >> (flight.count - 1) != 0 && flight.path != Route::home_path) {
    const bool slow = feedback.round_trip.value_or(elapsed) > pair.round_trip().smoothed();
    pair.paths().on_delivered(flight.path, flight.marked == 0 && !slow, now);
  }
}

// These outstanding frames have been delivered.
void Recovery::settle(Flight& flight, std::uint64_t frames) {
  const std::size_t cost = flight.cost_of(frames);
  AddressPair::Flights& own = pairs_[flight.pair].flights;
  flight.outstanding &= ~frames;
  cost_ -= cost;
  own.cost -= cost;
  frames_ -= std::popcount(frames);
  own.frames -= std::popcount(frames);
  Feedback& feedback = feedback_of(flight);
  feedback.delivered_bytes += cost;
  if (cost > 0)
    feedback.packet_bytes = std::max(feedback.packet_bytes, window_cost(flight.range_of(0).size));
}

void Recovery::on_spurious_loss(const AddressPair& pair) {
  const Instant now = network_.now();
  if (now - reordering_changed_ < pair.round_trip().smoothed()) return;
  reordering_steps_ = std::min(reordering_steps_ + 1, max_reordering_steps);
  reordering_changed_ = now;
}

void Recovery::detect_losses() {
  loss_deadline_ = never;
  const Duration quiet = network_.now() - reordering_changed_;
  if (reordering_steps_ > 0 && quiet > round_trips_to_narrow_reordering *
                                           pairs_[pairs_.for_reply()].round_trip().smoothed()) {
    --reordering_steps_;
    reordering_changed_ = network_.now();
  }
  for (std::size_t i = settled_; i < flights_.size() && flights_[i].first < highest_arrived_; ++i) {
    if (flights_[i].outstanding != 0) on_lost(flights_[i], overdue(flights_[i]));
  }
}

std::uint64_t Recovery::overdue(const Flight& flight) {
  const AddressPair& pair = pairs_[flight.pair];
  const std::uint64_t passed = flight.outstanding & frames_before(flight, pair.flights.arrived);
  if (passed == 0) return 0;
  const RoundTrip& usual = pair.round_trip();
  const Instant due = flight.sent + std::max(pair.flights.arrived_round_trip, usual.smoothed()) +
                      (reordering_steps_ + 1) * (usual.smoothed() / 2 + 2 * usual.variation());
  if (network_.now() >= due) return passed;
  // One path keeps its order, so there is no need to wait for a frame that it has skipped.
  const std::uint64_t skipped =
      reordering_steps_ == 0
          ? passed & frames_before(flight, pair.flights.arrived_on_path[flight.path])
          : 0;
  if (skipped != passed) loss_deadline_ = std::min(loss_deadline_, due);
  return skipped;
}

void Recovery::on_lost(Flight& flight, std::uint64_t frames) {
  AddressPair& pair = pairs_[flight.pair];
  for (; frames != 0; frames &= frames - 1) {
    const std::uint64_t frame = frames & -frames;
    const Range range = flight.range_of(std::countr_zero(frames));
    const bool is_side = flight.kind == Flight::Kind::side;
    settle(flight, frame);
    // It was the acknowledgement that was lost.
    if (!is_side && range.end() <= stream_.delivered()) continue;
    flight.lost |= frame;
    if (!is_side) stream_.on_lost(range);
    Feedback& feedback = feedback_of(flight);
    const std::size_t cost = flight.cost_of(frame);
    feedback.delivered_bytes -= cost;
    if (cost == 0 || !pair.is_up()) continue;
    feedback.lost_bytes += cost;
    feedback.lost_sent = flight.sent;
    pair.on_lost(range.size, flight.sent);
    if (flight.path != Route::home_path)
      pair.paths().on_lost(flight.path, pair.round_trip().smoothed(), network_.now());
  }
}

void Recovery::leave_dead_pairs() {
  const auto is_up = [](const auto& pair) { return pair->is_up(); };
  if (std::ranges::none_of(pairs_, is_up) || std::ranges::all_of(pairs_, is_up)) return;
  for (std::size_t i = settled_; i < flights_.size(); ++i) {
    if (!pairs_[flights_[i].pair].is_up()) on_lost(flights_[i], flights_[i].outstanding);
  }
  conclude();
}

void Recovery::conclude() {
  for (; touched_ != 0; touched_ &= touched_ - 1) {
    const int index = std::countr_zero(touched_);
    AddressPair& pair = pairs_[index];
    pair.on_feedback(std::exchange(feedback_[index], {}));
    if (pair.flights.probe_deadline == never || pair.flights.frames == 0) restart_probe_timer(pair);
  }
  // A pair that was silent together with another may have backed off far. Its frames hold the
  // stream up.
  for (const auto& pair : pairs_) {
    if (!pair->is_up() || pair->flights.frames == 0 || !is_overtaken(*pair)) continue;
    pair->flights.probe_deadline =
        std::min(pair->flights.probe_deadline, network_.now() + pair->round_trip().probe_timeout());
  }
  while (settled_ < flights_.size() && flights_[settled_].outstanding == 0) ++settled_;
  for (; settled_ > 0; --settled_, flights_.skip_front()) {
    const Flight& oldest = flights_.front();
    const Duration memory =
        round_trips_to_forget_loss * pairs_[oldest.pair].round_trip().probe_timeout();
    if (oldest.lost != 0 && network_.now() - oldest.sent < memory) break;
  }
  // The peer has had every frame and still waits, so it has discarded some (RFC 2018, 8).
  if (frames_ == 0 && stream_.delivered() < stream_.sent() && !stream_.has_lost()) {
    stream_.on_lost({stream_.delivered(), stream_.sent() - stream_.delivered()});
  }
}

void Recovery::restart_probe_timer(AddressPair& pair) const {
  AddressPair::Flights& own = pair.flights;
  const unsigned doublings =
      std::min(own.unanswered_probes - std::min(own.unanswered_probes, probes_before_backoff),
               max_probe_doublings);
  // Light frames ask for no acknowledgement.
  const Duration timeout =
      pair.round_trip().probe_timeout() + (own.cost == 0 ? 2 * ack_delay(pair) : Duration::zero());
  const Duration wait =
      std::min(timeout * (1 << doublings), std::max(timeout, longest_probe_interval));
  own.probe_deadline = own.frames > 0 ? network_.now() + wait : never;
}

Instant Recovery::deadline() const {
  Instant earliest = loss_deadline_;
  for (const auto& pair : pairs_) earliest = std::min(earliest, pair->flights.probe_deadline);
  return earliest;
}

// It has left a probe unanswered, and another pair has answered. A mistake costs little, since one
// answered challenge brings it back.
bool Recovery::is_overtaken(const AddressPair& silent) const {
  return silent.flights.unanswered_probes > 0 &&
         std::ranges::any_of(pairs_, [&](const auto& other) {
           return other->is_up() && other->flights.arrived_sent >= silent.flights.first_probe;
         });
}

bool Recovery::on_deadline() {
  if (network_.now() >= loss_deadline_) {
    detect_losses();
    conclude();
  }
  bool probes_due = false;
  for (const auto& pair : pairs_) {
    if (network_.now() < pair->flights.probe_deadline) continue;
    pair->flights.probe_deadline = never;
    if (pair->is_up() && is_overtaken(*pair)) pair->set_down();
    leave_dead_pairs();
    probes_due |= pair->flights.frames > 0;
  }
  return probes_due;
}

unsigned Recovery::unanswered_probes() const {
  std::optional<unsigned> fewest;
  for (const auto& pair : pairs_) {
    const AddressPair::Flights& own = pair->flights;
    if (own.frames > 0)
      fewest = std::min(fewest.value_or(own.unanswered_probes), own.unanswered_probes);
  }
  return fewest.value_or(0);
}

}  // namespace verbline::multipath
