#include "link/udp/steering_program.hpp"

#include <linux/filter.h>
#include <sys/socket.h>

#include <algorithm>
#include <bitset>
#include <vector>

#include "wire/headers.hpp"

namespace verbline::udp {
namespace {

// Offsets in the UDP payload of a management datagram, which follows a BTH and a DETH.
constexpr std::uint32_t mad = wire::bth_size + 8;
constexpr std::uint32_t mad_class = mad + 1;
constexpr std::uint32_t mad_attribute = mad + 16;
constexpr std::uint32_t mad_modifier = mad + 20;
constexpr std::uint32_t sidr_request_id = mad + 24;
constexpr std::uint32_t remote_communication_id = mad + 28;
constexpr std::uint32_t connection_class = 7;
constexpr std::uint32_t sidr_reply_attribute = 0x18;

constexpr sock_filter statement(int code, std::uint32_t operand = 0) {
  return {static_cast<std::uint16_t>(code), 0, 0, operand};
}
constexpr sock_filter load_byte(std::uint32_t at) {
  return statement(BPF_LD | BPF_B | BPF_ABS, at);
}
constexpr sock_filter load_half(std::uint32_t at) {
  return statement(BPF_LD | BPF_H | BPF_ABS, at);
}
constexpr sock_filter skip(std::uint32_t count) { return statement(BPF_JMP | BPF_JA, count); }
constexpr sock_filter skip_unless(std::uint32_t value, std::uint8_t count) {
  return {BPF_JMP | BPF_JEQ | BPF_K, 0, count, value};
}
constexpr sock_filter return_loaded = statement(BPF_RET | BPF_A);

// Answers for a probe. Otherwise it loads the block: that of the destination QPN or, for QP1, the
// top byte of the field in which a management datagram names its receiver.
std::vector<sock_filter> find_block() {
  return {
      load_half(wire::qpn_block_offset),
      skip_unless(probe_qpn >> 8, 2),
      load_byte(wire::qpn_block_offset + 2),
      return_loaded,

      load_byte(wire::qpn_block_offset),
      skip_unless(0, 9),
      load_byte(mad_class),
      skip_unless(connection_class, 6),
      load_half(mad_attribute),
      skip_unless(sidr_reply_attribute, 2),
      load_byte(sidr_request_id),
      skip(3),
      load_byte(remote_communication_id),
      skip(1),
      load_byte(mad_modifier),
  };
}

}  // namespace

bool attach_steering_program(int socket, std::span<const Seat> seats) {
  std::vector<sock_filter> code = find_block();
  std::bitset<256> seated = 1;
  std::uint32_t socket_count = 1;
  for (const Seat seat : seats) {
    socket_count = std::max(socket_count, seat.index + 1U);
    if (seated[seat.block]) continue;
    seated[seat.block] = true;
    code.push_back(skip_unless(seat.block, 1));
    code.push_back(statement(BPF_RET | BPF_K, seat.index));
  }
  // At random and not by hash, so that a repeated request gets past a stopped process.
  code.push_back(statement(BPF_LD | BPF_ABS, SKF_AD_OFF + SKF_AD_RANDOM));
  code.push_back(statement(BPF_ALU | BPF_MOD, socket_count));
  code.push_back(return_loaded);

  const sock_fprog program{static_cast<std::uint16_t>(code.size()), code.data()};
  return setsockopt(socket, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) == 0;
}

}  // namespace verbline::udp
