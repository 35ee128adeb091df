#include "transport/multipath/address_pair.hpp"

#include <algorithm>

namespace verbline::multipath {
namespace {

// Enough turns in a window for every path of a fabric to get some.
constexpr Duration::rep most_turns_per_window = 16;
// Where round trips are this short, the system call for each turn costs more than spraying gains.
constexpr Duration shortest_turn = 32us;
// A long path may hold far more than its queue does.
constexpr Duration longest_turn = 500us;
constexpr Duration::rep least_turns_per_window = 4;
// No host polls more often, and a rate must not be rounded down to one turn a poll.
constexpr Duration least_lateness = 1us;
constexpr std::size_t first_ramp = 8 << 10;

constexpr unsigned max_home_challenges = 12;
constexpr unsigned max_sprayed_challenges = 8;
constexpr Duration shortest_retry = 1ms;
constexpr Duration longest_retry = 500ms;
constexpr Duration search_interval = 5s;
constexpr Duration unused_time = 1s;

// What a token adds to the secret.
constexpr std::uint64_t sprayed_token = 1 << 16;
constexpr std::uint64_t probe_token = 2 << 16;

}  // namespace

AddressPair::AddressPair(Network& network, const Route& route, State state)
    : network_(network),
      route_(route),
      state_(state),
      round_trip_(network.properties.host_jitter),
      controller_(make_controller(algorithm_for(network.config.congestion, true), round_trip_,
                                  wire::stream_window)),
      paths_(network.properties.path_count, network.environment.entropy.next()),
      mtu_(most_payload()),
      ramp_(state == State::up ? wire::stream_window : first_ramp),
      window_(std::min(controller_->window(), ramp_)),
      secret_(network.environment.entropy.next()),
      home_{.due = network.now()},
      last_search_(network.now()),
      last_sent_(network.now()) {}

std::size_t AddressPair::most_payload() const {
  return network_.link.max_packet_size(route_) - wire::frame_header_size;
}

std::uint8_t AddressPair::path_for_data(bool is_resend) {
  if (!sprays_ || flights.cost == 0) return steady_path();
  return is_resend ? paths_.proven(network_.now()) : paths_.spray(network_.now());
}

std::uint8_t AddressPair::random_path() {
  return sprays_ ? paths_.explore(network_.now()) : Route::home_path;
}

void AddressPair::allow_spraying() {
  sprays_ = !translated_;
  sprayed_.due = never;
}

std::size_t AddressPair::turn_bytes(std::size_t credit) const {
  const Duration round_trip = round_trip_.smoothed();
  const auto turns = std::max(
      std::clamp(round_trip / shortest_turn, least_turns_per_window, most_turns_per_window),
      round_trip_.base() / longest_turn);
  return std::min(network_.properties.batch_bytes, std::min(window_, credit) / turns);
}

void AddressPair::on_sent(std::size_t cost, Duration least_gap) {
  const Instant now = network_.now();
  last_sent_ = now;
  const Duration gap = std::max(least_gap, controller_->on_sent(cost, !has_window(window_), now));
  if (gap == Duration::zero()) return;
  // A sender that was woken late may catch up a little.
  const Duration lateness = std::max(network_.properties.host_jitter / 16, least_lateness);
  next_send_ = std::max(next_send_, now - lateness) + gap;
}

void AddressPair::on_feedback(const Feedback& feedback) {
  if (feedback.round_trip) round_trip_.add(*feedback.round_trip, network_.now());
  controller_->on_feedback(feedback, network_.now());
  ramp_ = std::min<std::size_t>(ramp_ + feedback.delivered_bytes / 2, wire::stream_window);
  window_ = std::min(controller_->window(), ramp_);
}

void AddressPair::on_timed(Duration round_trip, std::size_t in_flight) {
  const double queued = std::max(0.0, seconds_in(round_trip - round_trip_.base()));
  seconds_per_byte_ += (queued / static_cast<double>(in_flight) - seconds_per_byte_) / 4;
}

void AddressPair::on_lost(std::size_t payload, Instant sent) {
  if (!mtu_.on_lost(payload, sent, network_.now())) return;
  // Answers to earlier probes no longer count.
  secret_ = network_.environment.entropy.next();
  probe_sent_ = false;
  home_ = {.due = network_.now()};
}

void AddressPair::set_down() {
  state_ = State::down;
  secret_ = network_.environment.entropy.next();
  home_ = {.due = network_.now()};
  sprayed_ = {};
}

void AddressPair::revive() {
  if (home_.due != never || state_ == State::unvalidated) return;
  const Instant now = network_.now();
  // A pair that was too slow to use may no longer be. It must show that gently.
  const bool is_unused = is_up() && now - last_sent_ > unused_time;
  if (is_unused || state_ == State::down) {
    ramp_ = window_ = std::min(window_, first_ramp);
    seconds_per_byte_ /= 2;
  }
  if (is_up() && !is_unused) {
    if (now - last_search_ < search_interval) return;
    last_search_ = now;
    mtu_.restart(most_payload());
    if (!mtu_.could_grow()) return;
  }
  home_ = {.due = now, .count = is_up() ? 0 : max_home_challenges - 1};
}

void AddressPair::retry(Retries& retries, unsigned most) const {
  const Duration first = std::max(round_trip_.probe_timeout(), shortest_retry);
  const Duration wait = std::min(first * (1 << retries.count), std::max(first, longest_retry));
  retries.due = ++retries.count < most ? network_.now() + wait : never;
}

// A round is a probe for the MTU, if one is wanted, and then a small challenge on the same path. So
// one round trip shows that the probe is lost.
std::optional<AddressPair::Challenge> AddressPair::take_challenge() {
  const Instant now = network_.now();
  if (now >= home_.due) {
    if (!std::exchange(probe_sent_, true)) {
      probing_ = is_up() ? mtu_.candidate() : 0;
      if (probing_ != 0)
        return Challenge{secret_ + probe_token + probing_, Route::home_path, probing_};
    }
    probe_sent_ = false;
    round_sent_ = home_.count == 0 ? now : never;
    retry(home_, max_home_challenges);
    return Challenge{secret_ + round_};
  }
  if (now < sprayed_.due) return std::nullopt;
  retry(sprayed_, max_sprayed_challenges);
  return Challenge{secret_ + sprayed_token, paths_.explore(now)};
}

bool AddressPair::on_response(const wire::PathToken& token) {
  const std::uint64_t added = token.value - secret_;
  if (added == round_) {
    on_home_response(token.observed);
  } else if (added == sprayed_token) {
    allow_spraying();
  } else if (added - probe_token <= wire::max_packet_size) {
    mtu_.on_probe_arrived(added - probe_token);
    if (added - probe_token == probing_) probing_ = 0;
  } else {
    return false;
  }
  return true;
}

void AddressPair::on_home_response(const Address& observed) {
  const Instant now = network_.now();
  if (round_sent_ < now && flights.frames == 0) round_trip_.add(now - round_sent_, now);
  ++round_;
  state_ = State::up;
  // NAT would need a mapping for each source port.
  translated_ = observed != route_.source.without_zone();
  sprays_ &= !translated_;
  if (!sprays_ && !translated_ && sprayed_.count == 0) sprayed_.due = now;
  if (probing_ != 0 && std::exchange(probing_, 0) == mtu_.candidate()) mtu_.on_probe_lost();
  home_ = {.due = mtu_.candidate() != 0 ? now : never};
}

}  // namespace verbline::multipath
