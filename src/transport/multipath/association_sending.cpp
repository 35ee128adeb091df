// How an association turns its stream, its acknowledgements and its challenges into frames.
#include <algorithm>
#include <new>

#include "transport/multipath/association.hpp"
#include "transport/multipath/associations.hpp"
#include "transport/multipath/connection.hpp"

namespace verbline::multipath {
namespace {

using wire::FrameHeader;
using wire::FrameKind;

constexpr std::size_t frame_overhead = wire::frame_header_size + wire::icrc_size;
constexpr std::size_t max_bytes_per_ack = 512 << 10;
constexpr std::size_t acks_per_window = 3;
// A smaller credit is kept by pacing, so that a large incast still fits a switch.
constexpr std::size_t least_unpaced_frames = 4;
// Acknowledgements go past a full window, but take only this much of the stream with them.
constexpr std::size_t max_frames_per_ack = 8;
constexpr Duration revival_interval = 250ms;
constexpr int probe_timeouts_until_stuck = 16;
constexpr Duration longest_pause = 10ms;
constexpr Duration give_up_time = 30s;
// A peer that has only been away as long gets these first.
constexpr unsigned resends_before_giving_up = 100;
constexpr Duration pause_without_blocks = 1ms;
constexpr std::array<std::uint8_t, wire::max_packet_size> zeros{};

static_assert(wire::FrameReport::max_size <= Outbox::scratch_size);
static_assert(wire::frame_header_size + wire::SidePiece::fields_size <= wire::max_header_size);

}  // namespace

bool Association::is_window_full() const {
  const AddressPair& pair = pairs_[pairs_.for_reply()];
  return !pair.has_window(credit_) ||
         (in_flight() > 0 && in_flight() + pair.turn_bytes(credit_) > credit_);
}

// Returns pairs_.size() if none may send now.
std::size_t Association::choose_pair() {
  Instant retry = never;
  std::size_t index = pairs_.size();
  if (network_.now() < paused_until_) {
    retry = paused_until_;
  } else if (recovery_.has_room()) {
    index = pairs_.for_data(backlog_, credit_, retry);
  }
  if (index == pairs_.size()) {
    wake_by(retry);
    return index;
  }
  const bool has_credit =
      in_flight() == 0 || in_flight() + pairs_[index].turn_bytes(credit_) <= credit_;
  return has_credit ? index : pairs_.size();
}

void Association::take_turn() try {
  if (const std::size_t pair = has_data() ? choose_pair() : pairs_.size(); pair < pairs_.size())
    send_data(pair);
  if (network_.now() >= next_revival_) {
    next_revival_ = network_.now() + revival_interval;
    for (const auto& pair : pairs_) pair->revive();
    queue_challenges();
  }
  schedule();
} catch (const std::bad_alloc&) {
  break_off(out_of_memory);
}

// Resends go first, since the receiver is holding what came after them.
void Association::send_data(std::size_t index) {
  const AddressPair& pair = pairs_[index];
  const std::size_t frames =
      std::clamp<std::size_t>(pair.turn_bytes(credit_) / (pair.payload() + frame_overhead), 1,
                              std::min(Flight::max_frames, network_.outbox.data_room()));
  const std::size_t bytes = frames * pair.payload();
  if (out_.has_lost()) return resend(index, bytes);
  if (out_.idle()) last_progress_ = network_.now();
  write_acks();
  fill(bytes, index);
  if (out_.unsent() == 0 || network_.outbox.full()) return;
  send_unsent(index, bytes);
}

void Association::send_unsent(std::size_t index, std::size_t bytes) {
  AddressPair& pair = pairs_[index];
  const bool is_light = out_.sent() >= light_from_;
  const std::uint8_t path = is_light ? pair.steady_path() : pair.path_for_data(false);
  send_range(index, path, out_.take_unsent(bytes), false, is_light);
}

// Where probes pass and data never does, each answer would bring the next resend at once.
void Association::resend(std::size_t index, std::size_t bytes) {
  const Duration stuck = network_.now() - last_progress_;
  const Duration usual = probe_timeouts_until_stuck * pairs_[index].round_trip().probe_timeout();
  if (stuck > usual) paused_until_ = network_.now() + std::min((stuck - usual) / 64, longest_pause);
  if (stuck > give_up_time && recovery_.unanswered_probes() == 0 &&
      ++stuck_resends_ > resends_before_giving_up && !is_awaited()) {
    return break_off(
        "the peer answers, but no data reaches it; check the MTU and the firewalls on the way");
  }
  if (stuck <= give_up_time) stuck_resends_ = 0;
  // On one path, scattered losses still make one batch.
  const std::uint8_t path = pairs_[index].path_for_data(true);
  const std::size_t payload = pairs_[index].payload();
  do {
    const Range range = out_.take_lost(bytes);
    bytes -= std::max(range.size, payload);
    send_range(index, path, range, true, false);
  } while (bytes >= payload && out_.has_lost() && network_.outbox.data_room() > 0 &&
           recovery_.has_room());
}

void Association::fill(std::size_t bytes, std::size_t pair) {
  if (!table_.has_blocks()) {
    paused_until_ = network_.now() + pause_without_blocks;
    return;
  }
  while (out_.unsent() < bytes && !waiting_.empty() && out_.has_room()) {
    const Route& route = waiting_.front().route();
    const bool same_class = route.traffic_class == traffic_class_ && route.hop_limit == hop_limit_;
    if (!same_class && out_.sent() < light_from_) return;
    traffic_class_ = route.traffic_class;
    hop_limit_ = route.hop_limit;
    Connection& connection = waiting_.pop_front();
    if (connection.is_turn_of_side()) {
      // As many bytes as a turn has, each piece in a frame of its own.
      for (std::size_t sent = 0;
           sent < bytes && network_.outbox.data_room() > 0 && connection.has_side_piece();) {
        sent += send_side_piece(pair, connection);
      }
      return connection.end_turn();
    }
    if (connection.write_records(bytes - out_.unsent())) light_from_ = out_.end();
    connection.end_turn();
  }
}

void Association::write_acks() {
  while (!owing_.empty() && out_.has_room()) owing_.pop_front().write_ack();
}

Route Association::route_of(const AddressPair& pair, std::uint8_t path) const {
  Route route = pair.route();
  route.traffic_class = traffic_class_;
  route.hop_limit = hop_limit_;
  route.path = path;
  return route;
}

FrameHeader Association::header_for(FrameKind kind, const Route& route) {
  const bool is_translated = pairs_[pairs_.for_reply()].is_translated();
  FrameHeader header{.kind = kind,
                     .flags = static_cast<std::uint8_t>(
                         (route.path == Route::home_path ? FrameHeader::from_home : 0) |
                         (is_translated ? FrameHeader::translated : 0)),
                     .credit = table_.credit_for(this),
                     .destination_qpn = host::first_qpn_of(key_.qpn_block),
                     .association = peer_id_,
                     .number = recovery_.next_number(),
                     .delivered = static_cast<std::uint32_t>(in_.delivered() / wire::stream_unit)};
  arrivals_.describe(header, network_.now());
  return header;
}

void Association::send_range(std::size_t index, std::uint8_t path, Range range, bool is_resend,
                             bool is_light) {
  AddressPair& pair = pairs_[index];
  const Route route = route_of(pair, path);
  std::vector<Bytes>& pieces = table_.pieces();
  const std::size_t size = out_.gather(range, pieces);
  Flight flight{.range = {range.offset, size},
                .payload = static_cast<std::uint32_t>(pieces.empty() ? size : pair.payload()),
                .pair = static_cast<std::uint8_t>(index),
                .path = route.path};
  FrameHeader header = header_for(pieces.empty() ? FrameKind::gap : FrameKind::data, route);
  if (!is_light && has_data()) header.flags |= FrameHeader::more;
  add_frames(header, route, flight);
  if (flight.range.size < range.size)
    out_.put_back({flight.range.end(), range.size - flight.range.size}, is_resend);
  if (is_resend) is_light = !out_.count_resend(flight.range, flight.count);
  if (is_resend && !is_light) network_.count(Counter::retransmitted_packets, flight.count);
  if (is_light) flight.kind = Flight::Kind::light;
  end_turn(pair, flight);
}

// Cuts the gathered pieces into frames. The flight ends early if the outbox fills.
void Association::add_frames(FrameHeader header, const Route& route, Flight& flight) {
  Outbox& outbox = network_.outbox;
  std::vector<Bytes>& pieces = table_.pieces();
  auto next = pieces.begin();
  std::size_t done = 0;
  for (flight.count = 0; done < flight.range.size && !outbox.full();
       ++flight.count, ++header.number) {
    const std::size_t size = std::min<std::size_t>(flight.payload, flight.range.size - done);
    Bytes* const own = outbox.next_pieces();
    std::size_t count = 0;
    for (std::size_t left = pieces.empty() ? 0 : size; left > 0; left -= own[count++].size()) {
      own[count] = next->first(std::min(left, next->size()));
      *next = next->subspan(own[count].size());
      if (next->empty()) ++next;
    }
    OutPacket& out = outbox.add(route, count, pieces.empty() ? 0 : size);
    header.offset = static_cast<std::uint32_t>((flight.range.offset + done) / wire::stream_unit);
    header.write(out.header.data());
    store_big_endian<4>(&out.header[wire::frame_header_size], size);
    out.header_size = wire::frame_header_size + (pieces.empty() ? 4 : 0);
    done += size;
  }
  flight.range.size = done;
}

std::size_t Association::send_side_piece(std::size_t index, Connection& connection) {
  AddressPair& pair = pairs_[index];
  wire::SidePiece piece;
  if (!connection.take_side_piece(pair.payload() - wire::SidePiece::fields_size, piece))
    return pair.payload();
  const Route route = route_of(pair, pair.path_for_data(false));
  FrameHeader header = header_for(FrameKind::side, route);
  if (connection.has_side_piece() || has_data()) header.flags |= FrameHeader::more;
  OutPacket& out = network_.outbox.add(route, piece.data);
  header.write(out.header.data());
  piece.write(&out.header[wire::frame_header_size]);
  out.header_size = wire::frame_header_size + wire::SidePiece::fields_size;
  const std::size_t size = wire::SidePiece::fields_size + piece.data.size();
  end_turn(pair, {.range = {0, size},
                  .payload = static_cast<std::uint32_t>(size),
                  .kind = Flight::Kind::side,
                  .pair = static_cast<std::uint8_t>(index),
                  .path = route.path});
  return window_cost(size);
}

void Association::end_turn(AddressPair& pair, const Flight& flight) {
  const std::size_t cost = recovery_.on_sent(flight);
  wake_by(pair.flights.probe_deadline);
  if (!arrivals_.has_report() && owing_.empty() && out_.unsent() == 0) on_ack_sent();
  if (flight.kind == Flight::Kind::light) return;
  pair.paths().on_sent(flight.path != Route::home_path ? flight.path : 0, flight.count);
  // A credit is for what waits at the receiver, so more than that must not arrive at once.
  const bool is_paced = credit_ < least_unpaced_frames * pair.payload() ||
                        in_flight() > wire::decode_credit(credit_code_);
  const double share = static_cast<double>(cost) / static_cast<double>(credit_);
  // Such a sender has few samples, so its average recalls a queue that has long gone.
  const Duration round_trip = pair.flights.arrived == 0 ? pair.round_trip().smoothed()
                                                        : std::min(pair.round_trip().smoothed(),
                                                                   pair.flights.arrived_round_trip);
  pair.on_sent(cost, is_paced ? RoundTrip::spread(round_trip, share) : Duration::zero());

  // An acknowledgement costs both ends as much as several full frames, so a stream that is sure to
  // go on asks for only a few in each window.
  unrequested_ += cost;
  const std::size_t interval =
      std::min(std::min(pair.window(), credit_) / acks_per_window, max_bytes_per_ack);
  if (unrequested_ < interval && pairs_.size() == 1 && has_data() && choose_pair() == 0) return;
  unrequested_ = 0;
  wire::request_ack(network_.outbox.packets().back().header.data());
}

void Association::on_ack_sent() {
  ack_need_ = AckNeed::none;
  ack_due_ = never;
  unacknowledged_turns_ = 0;
  schedule_ack(false);
}

void Association::send_ack() try {
  const std::size_t index = pairs_.for_reply();
  AddressPair& pair = pairs_[index];
  if (!controls_.empty()) {
    send_control(controls_.pop_front());
  } else if (is_resuming()) {
    return;
  } else if (!forwarded_.empty()) {
    send_forwarded(route_of(pair, pair.steady_path()));
  } else if (!owing_.empty() && out_.has_room() && recovery_.has_room()) {
    if (out_.idle()) last_progress_ = network_.now();
    write_acks();
    send_unsent(index, max_frames_per_ack * pair.payload());
    network_.count(Counter::acks_sent);
    schedule();
  } else if (ack_need_ != AckNeed::none) {
    // On one port, a stream's acknowledgements could all wait in one queue, which the sender would
    // take for its own. One that reports a gap will be followed by another, so it may risk any
    // port.
    send_report(route_of(pair, in_.has_gap() ? pair.random_path() : pair.steady_path()), false);
    network_.count(Counter::acks_sent);
    if (!arrivals_.has_report()) on_ack_sent();
  }
  schedule_ack(false);
} catch (const std::bad_alloc&) {
  break_off(out_of_memory);
}

void Association::send_report(const Route& route, bool is_probe) {
  Outbox& outbox = network_.outbox;
  FrameHeader header = header_for(FrameKind::ack, route);
  if (is_probe) header.flags |= FrameHeader::ack_request;
  const MutableBytes scratch = outbox.next_scratch();
  OutPacket& out = outbox.add(
      route, scratch.first(arrivals_.take_report(header, scratch.data(), network_.now())));
  header.write(out.header.data());
  out.header_size = wire::frame_header_size;
}

void Association::send_control(const Control& control) {
  if (control.kind == FrameKind::ack) {
    send_report(control.route, control.is_probe);
    if (!control.is_probe) return;
    network_.count(Counter::probes_sent);
    recovery_.on_sent(
        {.kind = Flight::Kind::probe, .pair = control.pair, .path = control.route.path});
    return wake_by(recovery_.deadline());
  }
  if (is_resuming()) {
    FrameHeader header = header_for(control.kind, control.route);
    header.offset = static_cast<std::uint32_t>(out_.sent() / wire::stream_unit);
    OutPacket& out = network_.outbox.add(control.route);
    header.write(out.header.data());
    store_big_endian<8>(&out.header[wire::frame_header_size], control.token.value);
    store_big_endian<8>(&out.header[wire::frame_header_size + 8], resumption_);
    out.header_size = wire::frame_header_size + 16;
    return;
  }
  const std::size_t token_size = control.kind == FrameKind::challenge
                                     ? wire::PathToken::challenge_size
                                     : wire::PathToken::response_size;
  OutPacket& out = network_.outbox.add(
      control.route, Bytes(zeros).first(std::max(control.size, token_size) - token_size));
  header_for(control.kind, control.route).write(out.header.data());
  control.token.write(&out.header[wire::frame_header_size]);
  out.header_size = static_cast<std::uint32_t>(wire::frame_header_size + token_size);
}

void Association::send_forwarded(const Route& route) {
  const MutableBytes scratch = network_.outbox.next_scratch().first(sizeof(wire::Mad));
  copy_bytes(forwarded_.pop_front(), scratch.data());
  OutPacket& out = network_.outbox.add(route, scratch);
  header_for(FrameKind::management, route).write(out.header.data());
  out.header_size = wire::frame_header_size;
}

}  // namespace verbline::multipath
