#include "link/ethernet/frame.hpp"

#include <cstring>

namespace verbline::ethernet {

Mac mac_at(const std::uint8_t* from) {
  Mac mac;
  std::memcpy(mac.data(), from, mac.size());
  return mac;
}

Mac mac_of_group(const Address& group) {
  const auto& bytes = group.bytes;
  if (!group.is_ipv4()) return {0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]};
  return {0x01, 0x00, 0x5e, static_cast<std::uint8_t>(bytes[13] & 0x7f), bytes[14], bytes[15]};
}

bool parse(Bytes frame, Header& header, Bytes& payload) {
  if (frame.size() < tagged_header_size) return false;
  std::memcpy(header.destination.data(), frame.data(), 6);
  std::memcpy(header.source.data(), &frame[6], 6);
  header.type = Type{load_big_endian<std::uint16_t>(&frame[12])};
  header.vlan = header.priority = 0;
  payload = frame.subspan(untagged_header_size);
  if (header.type == Type::vlan) {
    header.vlan = load_big_endian<std::uint16_t>(&frame[14]) & 0xfff;
    header.priority = frame[14] >> 5;
    header.type = Type{load_big_endian<std::uint16_t>(&frame[16])};
    payload = frame.subspan(tagged_header_size);
  }
  return (frame[6] & 1) == 0;
}

std::uint8_t* write_header(const Header& header, std::uint8_t* to) {
  std::memcpy(to, header.destination.data(), 6);
  std::memcpy(to + 6, header.source.data(), 6);
  to += 12;
  if (header.vlan != 0) {
    store_big_endian<2>(to, static_cast<std::uint16_t>(Type::vlan));
    store_big_endian<2>(to + 2, header.priority << 13 | header.vlan);
    to += 4;
  }
  store_big_endian<2>(to, static_cast<std::uint16_t>(header.type));
  return to + 2;
}

}  // namespace verbline::ethernet
