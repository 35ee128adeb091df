#include "link/datagram.hpp"

#include <algorithm>

#include "wire/icrc.hpp"

namespace verbline {

void flatten(const OutPacket& packet, std::uint8_t* to) {
  to = std::copy_n(packet.header.data(), packet.header_size, to);
  for (const Bytes piece : packet.payload) to = std::copy_n(piece.data(), piece.size(), to);
  std::fill_n(to, wire::padding_for(packet.payload_size), 0);
}

void seal(MutableBytes datagram, const Route& route, std::uint16_t source_port,
          std::uint8_t ip_id) {
  if (wire::is_frame(datagram[0])) datagram[wire::frame_ip_id_offset] = ip_id;
  wire::write_icrc({route.source, route.destination, source_port, ip_id}, datagram);
}

}  // namespace verbline
