#include "wire/sealed.hpp"

#include <algorithm>

#include "wire/cm_message.hpp"
#include "wire/mad.hpp"

namespace verbline::wire {
namespace {

constexpr std::uint8_t opcode = opcode_of(Service::ud, Operation::send_only);
// With the top bit set, which keeps it from ordinary programs.
constexpr std::uint32_t queue_key = 0xd64c5345;
constexpr std::uint8_t version = 1;

constexpr std::size_t partition_at = 2;
constexpr std::size_t key_id_at = 9;
constexpr std::size_t queue_key_at = bth_size;
constexpr std::size_t sender_block_at = 17;
constexpr std::size_t body_at = bth_size + 8;
// From here the fields lie so that steering, which takes them for a management datagram, sees a
// class that is not the connection manager's, and finds the block where the modifier starts.
constexpr std::size_t version_at = body_at;
constexpr std::size_t kind_at = body_at + 1;
constexpr std::size_t session_at = body_at + 4;
constexpr std::size_t steering_block_at = body_at + 20;
constexpr std::size_t counter_at = steering_block_at + 1;
static_assert(counter_at + 7 == sealed_header_size);
static_assert(static_cast<std::uint8_t>(SealedKind::answer) < cm_class);

}  // namespace

bool is_sealed(Bytes packet) {
  return packet.size() >= body_at && packet[0] == opcode &&
         load_big_endian<std::uint32_t>(&packet[queue_key_at]) == queue_key;
}

std::optional<SealedHeader> SealedHeader::read(Bytes packet) {
  if (packet.size() < sealing_overhead + bth_size || packet.size() > max_packet_size ||
      !is_sealed(packet) || packet[version_at] != version) {
    return std::nullopt;
  }
  SealedHeader header{
      .destination_qpn = load_big_endian<std::uint32_t, 3>(&packet[qpn_block_offset]),
      .key_id = load_big_endian<std::uint32_t, 3>(&packet[key_id_at]),
      .sender_block = packet[sender_block_at],
      .kind = static_cast<SealedKind>(packet[kind_at]),
      .steering_block = packet[steering_block_at],
      .counter = load_big_endian<std::uint64_t, 7>(&packet[counter_at])};
  std::copy_n(&packet[session_at], header.session.size(), header.session.begin());
  const bool is_control = header.kind == SealedKind::challenge || header.kind == SealedKind::answer;
  const bool fits = is_control ? packet.size() == sealing_overhead + SealedControl::size
                               : header.kind == SealedKind::packet;
  return fits ? std::optional(header) : std::nullopt;
}

void SealedHeader::write(std::uint8_t* to) const {
  std::fill_n(to, sealed_header_size, 0);
  to[0] = opcode;
  store_big_endian<2>(to + partition_at, default_partition);
  store_big_endian<3>(to + qpn_block_offset, destination_qpn);
  store_big_endian<3>(to + key_id_at, key_id);
  store_big_endian<4>(to + queue_key_at, queue_key);
  to[sender_block_at] = sender_block;
  to[version_at] = version;
  to[kind_at] = static_cast<std::uint8_t>(kind);
  copy_bytes(session, to + session_at);
  to[steering_block_at] = steering_block;
  store_big_endian<7>(to + counter_at, counter);
}

SealedControl SealedControl::read(const std::uint8_t* from) {
  SealedControl control{.challenge = load_big_endian<std::uint64_t>(from + 16),
                        .value = load_big_endian<std::uint64_t>(from + 24)};
  std::copy_n(from, control.addressee.size(), control.addressee.begin());
  return control;
}

void SealedControl::write(std::uint8_t* to) const {
  copy_bytes(addressee, to);
  store_big_endian<8>(to + 16, challenge);
  store_big_endian<8>(to + 24, value);
}

std::uint8_t steering_block_of(Bytes packet) {
  constexpr std::uint16_t lookup = 0x17;
  constexpr std::uint16_t lookup_reply = 0x18;
  if (load_big_endian<std::uint32_t, 3>(&packet[qpn_block_offset]) != management_qpn ||
      packet.size() != body_at + sizeof(Mad)) {
    return 0;
  }
  Mad mad;
  copy_bytes(packet.subspan(body_at), mad.data());
  const MadHeader header = MadHeader::read(mad);
  if (header.management_class != cm_class) return static_cast<std::uint8_t>(header.modifier >> 24);
  if (header.attribute == lookup) return 0;
  // The top byte of the receiver's communication id, which a lookup's reply has first.
  return mad[mad_header_size + (header.attribute == lookup_reply ? 0 : 4)];
}

}  // namespace verbline::wire
