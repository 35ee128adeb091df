#pragma once

#include <cstring>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "wire/icrc.hpp"

namespace verbline::testing {

struct CapturedPacket {
  wire::Envelope envelope;
  // From the IP header on.
  std::vector<std::uint8_t> ip;
  std::size_t udp_offset = 0;

  Bytes datagram() const { return Bytes(ip).subspan(udp_offset + 8); }
};

inline CapturedPacket decode_ip(Bytes ip) {
  CapturedPacket packet{.ip = {ip.begin(), ip.end()}};
  if (ip[0] >> 4 == 4) {
    packet.envelope = {.source = Address::from_ipv4(&ip[12]),
                       .destination = Address::from_ipv4(&ip[16]),
                       .ip_id = load_big_endian<std::uint16_t>(&ip[4]),
                       .ip_flags = load_big_endian<std::uint16_t>(&ip[6])};
    packet.udp_offset = 20;
  } else {
    packet.envelope = {Address::from_ipv6(&ip[8]), Address::from_ipv6(&ip[24])};
    packet.udp_offset = 40;
  }
  packet.envelope.source_port = load_big_endian<std::uint16_t>(&ip[packet.udp_offset]);
  return packet;
}

// Reads a pcap file of Ethernet frames or raw IP packets. Throws if it ends within a record.
inline std::vector<CapturedPacket> read_pcap(const std::string& path) {
  std::ifstream stream(path, std::ios::binary);
  const std::vector<std::uint8_t> file(std::istreambuf_iterator<char>(stream), {});
  const auto word_at = [&](std::size_t offset) {
    std::uint32_t word = 0;
    if (offset + sizeof word > file.size()) throw std::runtime_error(path + " is cut short");
    std::memcpy(&word, &file[offset], sizeof word);
    return word;
  };
  const std::size_t link_header = word_at(20) == 1 ? 14 : 0;
  std::vector<CapturedPacket> packets;
  for (std::size_t at = 24; at < file.size(); at += 16 + word_at(at + 8)) {
    const std::size_t size = word_at(at + 8);
    word_at(at + 16 + size - 4);
    packets.push_back(decode_ip(Bytes(file).subspan(at + 16 + link_header, size - link_header)));
  }
  return packets;
}

}  // namespace verbline::testing
