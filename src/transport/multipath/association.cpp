// An association's life, what it receives, and its timers.
#include "transport/multipath/association.hpp"

#include <algorithm>
#include <new>

#include "transport/multipath/associations.hpp"
#include "transport/multipath/connection.hpp"
#include "wire/psn.hpp"

namespace verbline::multipath {
namespace {

using wire::FrameHeader;
using wire::FrameKind;

// For the peer's last acknowledgements, and for the next queue pair.
constexpr Duration linger_time = 2s;
constexpr std::size_t first_credit = 16 << 10;
// With no request waiting, a peer that has gone is given up after this many.
constexpr unsigned max_probes = 32;
constexpr unsigned probes_until_stall = 6;
constexpr unsigned probes_per_home_probe = 4;
constexpr std::size_t max_controls = 64;

// After the peer falls silent, we check our addresses at doubling intervals.
constexpr Duration first_check = 50ms;
constexpr Duration last_check = 1s;
// A NAT mapping may change at any time, whereas a firewall's state only idles out (RFC 8085, 3.5).
constexpr Duration translated_keepalive = 1s;
constexpr Duration firewall_keepalive = 15s;
constexpr Duration keepalive_wait = 5 * translated_keepalive / 2;

// A stream's first offset and number come from its sender's ID.
std::uint64_t first_offset(std::uint64_t id) {
  return ((std::uint64_t{1} << 32) + (id & UINT32_MAX)) * wire::stream_unit;
}
std::uint32_t first_number(std::uint64_t id) { return static_cast<std::uint32_t>(id); }

}  // namespace

Association::Association(Associations& table, const PeerKey& key, std::uint64_t id)
    : Timer(table.network().environment.timers),
      table_(table),
      network_(table.network()),
      key_(key),
      id_(id),
      pairs_(network_),
      out_(table.blocks(), first_offset(id)),
      recovery_(network_, pairs_, out_, first_number(id)),
      in_(table.reorder_room(), reader_),
      arrivals_(0),
      credit_code_(wire::encode_credit(first_credit)),
      credit_(first_credit) {
  on_released();
}

void Association::on_released() {
  wake_by(end_ = network_.now() + (started_ && !broken_ ? linger_time : Duration::zero()));
}

void Association::bind(std::uint64_t peer_id, const Route& route) {
  pairs_.open({.source = route.source, .destination = route.destination, .port = route.port});
  peer_id_ = peer_id;
  in_.start(first_offset(peer_id));
  arrivals_ = Arrivals(first_number(peer_id));
  is_exposed_ = route.port == 0;
}

void Association::on_answer(const Route& route, std::optional<Duration> round_trip,
                            std::uint8_t credit) {
  AddressPair& first = pairs_[0];
  if (route.port == 0) first.allow_spraying();
  // Data may start into a full queue, which would then pass for the empty path's delay.
  if (round_trip && !first.round_trip().known())
    first.round_trip().add(*round_trip, network_.now());
  if (!started_) set_credit(credit);
}

void Association::add_member(ListHook<Connection>& hook) {
  members_.push_back(hook);
  if (std::exchange(started_, true)) return insist();
  last_heard_ = last_progress_ = network_.now();
  on_new_addresses();
}

void Association::forget(const Connection& connection) {
  if (reading_ == &connection) reading_ = nullptr;
  if (last_read_ == &connection) last_read_ = nullptr;
}

void Association::on_new_addresses() {
  review_due_ = started_;
  wake_by(network_.now());
}

void Association::break_off(const char* cause) {
  if (std::exchange(broken_, true)) return;
  table_.withdraw(*this);
  in_.discard();
  ready_hook_.unlink();
  ack_hook_.unlink();
  reading_ = last_read_ = nullptr;
  while (!members_.empty()) members_.pop_front().fail(cause);
  // The burst under way may point into the stream, so its blocks go at the next timer.
  wake_by(network_.now());
}

Instant Association::stalled_since() const {
  const bool is_silent = recovery_.unanswered_probes() >= probes_until_stall;
  return !broken_ && is_silent && !is_suspended() ? last_progress_ : never;
}

bool Association::awaits_keepalive() const {
  return peer_is_translated_ && network_.now() - last_progress_ < keepalive_wait;
}

// ---- Receiving.

void Association::receive(const wire::Frame& frame, const InPacket& packet) try {
  const FrameHeader& header = frame.header;
  if ((is_resuming() || header.kind == FrameKind::challenge) && !admits(frame)) [[unlikely]]
    return network_.count(Counter::drop_wrong_state);
  const std::uint64_t delivered = out_.delivered();
  const std::size_t in_flight = recovery_.in_flight();
  const wire::FrameReport report =
      header.kind == FrameKind::ack ? *wire::parse_report(frame.body) : wire::FrameReport{};
  if (!arrivals_.is_timely(header.number) || !recovery_.on_ack(header, report)) {
    return network_.count(Counter::drop_out_of_window);
  }
  const bool is_first_of_burst = std::exchange(last_heard_, network_.now()) != network_.now();
  if (is_first_of_burst) wake_by(next_check_ = last_heard_ + first_check);
  if (out_.delivered() != delivered) last_progress_ = network_.now();
  is_exposed_ |= !header.is(FrameHeader::from_home);
  peer_is_translated_ = header.is(FrameHeader::translated);
  const bool has_news = header.kind != FrameKind::data || out_.delivered() != delivered ||
                        recovery_.in_flight() != in_flight || header.credit != credit_code_;
  if (has_news) set_credit(header.credit);
  if (pairs_.on_frame(packet, header)) wake_by(network_.now());

  on_frame(frame, packet);
  if (reader_.is_broken()) {
    network_.count(Counter::drop_malformed);
    break_off("the peer has sent what is no record; run one version of Verbline at both ends");
  }
  if (!has_news && !is_first_of_burst && !out_.has_lost()) return;
  insist();
  schedule();
} catch (const std::bad_alloc&) {
  break_off(out_of_memory);
}

void Association::on_frame(const wire::Frame& frame, const InPacket& packet) {
  const FrameHeader& header = frame.header;
  switch (header.kind) {
    case FrameKind::data:
    case FrameKind::gap:
      if (!on_data(frame)) return;
      break;
    case FrameKind::side: on_side_piece(*wire::parse_side_piece(frame.body)); break;
    case FrameKind::ack:
      if (!header.is_numbered()) return;
      // The peer has heard nothing, and it may be our acknowledgements' path that is dead.
      pairs_[pairs_.for_reply()].paths().change_steady(network_.now());
      ack_need_ = AckNeed::now;
      break;
    case FrameKind::challenge: return on_challenge(frame, packet);
    case FrameKind::response:
      if (!pairs_.on_response(wire::read_token(frame.body))) return;
      if (is_resuming()) on_resumed();
      recovery_.leave_dead_pairs();
      return queue_challenges();
    case FrameKind::management: return table_.on_forwarded(*this, frame.body);
  }
  if (packet.route.congested()) network_.count(Counter::marked_packets);
  arrivals_.add(header.number, packet.route.congested(), network_.now());
  table_.note_activity(*this, header.is(FrameHeader::more));
  note_ack_need(header);
}

// False if the frame is dropped, and so must not be acknowledged.
bool Association::on_data(const wire::Frame& frame) {
  using enum ReceiveStream::Arrival;
  const std::uint64_t offset =
      wire::widen<32>(frame.header.offset, in_.delivered() / wire::stream_unit) * wire::stream_unit;
  const ReceiveStream::Arrival arrival =
      in_.accept(offset, frame.length, frame.header.kind == FrameKind::data ? frame.body : Bytes{},
                 network_.now());
  if (arrival == next || arrival == filled_gap) last_reception_ = network_.now();
  if (arrival == next) return true;
  if (arrival == early) network_.count(Counter::reordered_packets);
  if (arrival == duplicate) network_.count(Counter::duplicate_packets);
  if (arrival == no_room) network_.count(Counter::drop_no_buffer);
  if (arrival == out_of_window) network_.count(Counter::drop_out_of_window);
  ack_need_ = AckNeed::now;
  return arrival != no_room && arrival != out_of_window;
}

void Association::on_side_piece(const wire::SidePiece& piece) {
  if (Connection* const connection = find(piece.destination_qpn, piece.tag))
    connection->on_side_piece(piece);
}

// The answer to one from another port takes our usual way, since nobody reads that port.
void Association::on_challenge(const wire::Frame& frame, const InPacket& packet) {
  AddressPair& usual = pairs_[pairs_.for_reply()];
  const bool from_home = frame.header.is(FrameHeader::from_home);
  queue({.kind = FrameKind::response,
         .route = from_home ? packet.origin().reversed() : route_of(usual, usual.random_path()),
         .token = {wire::read_token(frame.body).value, packet.route.source}});
}

void Association::note_ack_need(const FrameHeader& header) {
  const bool more = header.is(FrameHeader::more);
  if (arrivals_.has_report() || (more && network_.properties.host_jitter == Duration::zero())) {
    ack_need_ = AckNeed::now;
  } else if (header.is(FrameHeader::ack_request)) {
    const bool may_wait = !more && ++unacknowledged_turns_ <= max_held_messages;
    ack_need_ = std::max(ack_need_, may_wait ? AckNeed::soon : AckNeed::now);
  } else if (ack_due_ == never) {
    wake_by(ack_due_ = network_.now() + recovery_.ack_delay(pairs_[pairs_.for_reply()]));
  }
  if (ack_need_ != AckNeed::none) schedule_ack(true);
}

void Association::set_credit(std::uint8_t code) {
  credit_code_ = code;
  credit_ = pairs_[pairs_.for_reply()].round_trip().stretch_credit(wire::decode_credit(code));
}

Connection* Association::find(std::uint32_t qpn, std::uint32_t tag) {
  if (last_read_ != nullptr && last_read_->is_named(qpn, tag)) return last_read_;
  if (tag == 0 || broken_) return nullptr;
  return last_read_ = table_.find_connection(qpn, tag, *this);
}

void Association::on_record(const wire::Record& record, Bytes first) {
  if (record.headers.opcode == wire::record_opcode::addresses) {
    pairs_.set_remotes(first);
    return on_new_addresses();
  }
  if (record.headers.opcode == wire::record_opcode::pause)
    return on_pause(record.headers.psn * 1ms);
  reading_ = find(record.headers.destination_qpn, record.tag);
  if (reading_ != nullptr && !reading_->on_record(record, first)) reading_ = nullptr;
}

void Association::on_more(Bytes piece) {
  if (reading_ != nullptr) reading_->on_more(piece);
}

// ---- Scheduling.

void Association::wait_for_turn(ListHook<Connection>& hook) {
  if (hook.linked()) return;
  waiting_.push_back(hook);
  insist();
  schedule();
}

void Association::owe_ack(ListHook<Connection>& hook, AckNeed need) {
  owing_.push_back(hook);
  if (need > ack_need_) {
    ack_need_ = need;
    schedule_ack(true);
  } else if (ack_need_ == AckNeed::none && ack_due_ == never) {
    wake_by(ack_due_ = network_.now() + recovery_.ack_delay(pairs_[pairs_.for_reply()]));
  }
}

void Association::schedule() {
  if (!broken_ && !ready_hook_.linked() && has_data() && choose_pair() < pairs_.size()) {
    network_.ready.push_back(ready_hook_);
  }
}

void Association::schedule_ack(bool may_hold) {
  if (broken_) return;
  if (is_resuming())
    return network_.schedule_ack(ack_hook_, controls_.empty() ? AckNeed::none : AckNeed::now,
                                 false);
  network_.schedule_ack(
      ack_hook_, controls_.empty() && forwarded_.empty() ? ack_need_ : AckNeed::now, may_hold);
}

void Association::queue(const Control& control) {
  if (is_resuming() && control.kind != FrameKind::challenge) return;
  if (controls_.size() == max_controls) return network_.count(Counter::drop_no_buffer);
  controls_.push_back(control);
  schedule_ack(false);
}

void Association::forward(const wire::Mad& mad) {
  if (forwarded_.size() == max_controls) return network_.count(Counter::drop_no_buffer);
  forwarded_.push_back(mad);
  schedule_ack(false);
}

void Association::insist() {
  for (const auto& pair : pairs_) {
    AddressPair::Flights& flights = pair->flights;
    if (flights.frames > 0 && flights.probe_deadline == never && controls_.empty()) {
      flights.unanswered_probes = std::min(flights.unanswered_probes, max_probes / 2);
      flights.probe_deadline = network_.now();
    }
  }
  wake_by(recovery_.deadline());
}

// ---- Timers.

void Association::on_timer(Instant now) {
  const bool is_delivering = !broken_ && !out_.idle() && recovery_.deadline() != never;
  if (holds_ == 0 && now >= end_ && !is_delivering) return table_.erase(*this);
  if (holds_ == 0 && now < end_) wake_by(end_);
  if (broken_) return out_.abandon();
  if (peer_id_ == 0) return;
  try {
    run_timers(now);
  } catch (const std::bad_alloc&) {
    return break_off(out_of_memory);
  }
  if (holds_ == 0 && now >= end_) wake_by(end_ = now + linger_time);
}

void Association::run_timers(Instant now) {
  if (is_resuming()) {
    if (!is_suspended()) {
      return break_off(
          "the peer has not taken this process back after its checkpoint; check that it can be "
          "reached from here, and restore only the latest checkpoint, once");
    }
    const auto is_challenging = [](const auto& pair) {
      return pair->challenge_deadline() != never;
    };
    if (!review_due_ && std::ranges::none_of(pairs_, is_challenging)) try_to_resume();
    wake_by(now + last_check / 4);
  }
  if (now >= next_check_) on_silence(now);
  if (std::exchange(review_due_, false)) {
    offer_addresses();
    pairs_.review();
  }
  if (recovery_.on_deadline()) queue_probes();
  if (started_) queue_challenges();
  if (now >= ack_due_) {
    ack_due_ = never;
    ack_need_ = AckNeed::now;
    schedule_ack(false);
  }
  wake_by(std::min({recovery_.deadline(), ack_due_, next_check_}));
  schedule();
}

// The peer may be silent because our address has changed, or NAT's mapping of it.
void Association::on_silence(Instant now) {
  const Duration silence = now - last_heard_;
  review_due_ |= silence < last_check && started_;
  const bool is_translated =
      std::ranges::any_of(pairs_, [](const auto& pair) { return pair->is_translated(); });
  const Duration interval = is_translated ? translated_keepalive : firewall_keepalive;
  const bool keeps_alive = (is_translated || !is_exposed_) && !members_.empty();
  if (keeps_alive && (is_translated || silence >= interval)) {
    for (const auto& pair : pairs_) {
      if (pair->is_up()) queue({.route = route_of(*pair, Route::home_path)});
    }
  }
  next_check_ = silence < last_check || keeps_alive ? now + std::min(silence, interval) : never;
}

bool Association::is_awaited() const {
  bool awaited = false;
  members_.for_each([&](const Connection& member) { awaited |= member.awaits_peer(); });
  return awaited;
}

// On every pair, so that one which answers shows another to be down.
void Association::queue_probes() {
  if (recovery_.unanswered_probes() >= max_probes && !is_awaited()) return;
  for (std::size_t index = 0; index < pairs_.size(); ++index) {
    AddressPair& pair = pairs_[index];
    const unsigned unanswered = pair.flights.unanswered_probes;
    if (!pair.is_up() && pair.flights.frames == 0) continue;
    // Our own address may have gone, and the next may be some time in coming.
    if (unanswered >= probes_per_home_probe) on_new_addresses();
    if (unanswered > 0) pair.paths().change_steady(network_.now());
    const bool from_home = unanswered % probes_per_home_probe == probes_per_home_probe - 1;
    queue({.is_probe = true,
           .pair = static_cast<std::uint8_t>(index),
           .route = route_of(pair, from_home ? Route::home_path : pair.steady_path())});
  }
}

void Association::queue_challenges() {
  for (const auto& pair : pairs_) {
    while (const std::optional<AddressPair::Challenge> challenge = pair->take_challenge()) {
      queue({.kind = FrameKind::challenge,
             .route = route_of(*pair, challenge->path),
             .token = {challenge->token},
             .size = challenge->size});
    }
    wake_by(pair->challenge_deadline());
  }
}

void Association::offer_addresses() {
  Interfaces* const interfaces = network_.config.interfaces;
  if (interfaces == nullptr || key_.remote.is_loopback() || !out_.has_room()) return;
  std::vector<Address> addresses = interfaces->one_for_each(key_.local.is_ipv4());
  addresses.resize(std::min(addresses.size(), wire::max_offered_addresses));
  if (addresses == offered_ || (offered_.empty() && addresses == std::vector{key_.local})) return;
  offered_ = std::move(addresses);
  const auto size = static_cast<std::uint32_t>(offered_.size() * sizeof(Address::bytes));
  std::uint8_t* to = out_.append(
      {.headers = {.opcode = wire::record_opcode::addresses}, .size = size}, nullptr, {});
  for (const Address& address : offered_) to = copy_bytes(address.bytes, to);
}

}  // namespace verbline::multipath
