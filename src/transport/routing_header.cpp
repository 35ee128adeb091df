#include "transport/routing_header.hpp"

#include <algorithm>

namespace verbline {
namespace {

constexpr std::uint8_t udp_protocol = 17;
constexpr std::size_t udp_header_size = 8;
constexpr std::size_t ipv4_header_size = 20;

void write_ipv4(const Route& route, std::size_t payload_size, std::uint8_t* to) {
  to[0] = 0x45;
  to[1] = route.traffic_class;
  store_big_endian<2>(to + 2, ipv4_header_size + payload_size);
  to[6] = 0x40;  // Don't fragment.
  to[8] = route.hop_limit;
  to[9] = udp_protocol;
  std::ranges::copy(route.source.raw(), to + 12);
  std::ranges::copy(route.destination.raw(), to + 16);
  // libibverbs tells the two forms apart by this checksum.
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < ipv4_header_size; i += 2)
    sum += load_big_endian<std::uint16_t>(to + i);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  store_big_endian<2>(to + 10, ~sum);
}

void write_ipv6(const Route& route, std::size_t payload_size, std::uint8_t* to) {
  store_big_endian<4>(to, 6U << 28 | std::uint32_t{route.traffic_class} << 20 | route.flow_label);
  store_big_endian<2>(to + 4, payload_size);
  to[6] = udp_protocol;
  to[7] = route.hop_limit;
  std::ranges::copy(route.source.bytes, to + 8);
  std::ranges::copy(route.destination.bytes, to + 24);
}

}  // namespace

RoutingHeader routing_header_of(const InPacket& packet) {
  RoutingHeader header{};
  const std::size_t payload_size = udp_header_size + packet.bytes.size() + wire::icrc_size;
  if (packet.route.source.is_ipv4()) {
    write_ipv4(packet.route, payload_size, &header[header.size() - ipv4_header_size]);
  } else {
    write_ipv6(packet.route, payload_size, header.data());
  }
  return header;
}

}  // namespace verbline
