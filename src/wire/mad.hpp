#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

namespace verbline::wire {

// A management datagram: the payload of a UD SEND to queue pair 1.
using Mad = std::array<std::uint8_t, 256>;

inline constexpr std::uint32_t management_queue_key = 0x80010000;
inline constexpr std::size_t mad_header_size = 24;

namespace mad_method {
inline constexpr std::uint8_t get = 0x01;
inline constexpr std::uint8_t set = 0x02;
inline constexpr std::uint8_t send = 0x03;
inline constexpr std::uint8_t get_response = 0x81;
}  // namespace mad_method

inline constexpr std::uint16_t mad_status_unsupported = 0x000c;

struct MadHeader {
  std::uint8_t base_version = 1;
  std::uint8_t management_class = 0;
  std::uint8_t class_version = 0;
  std::uint8_t method = 0;
  std::uint16_t status = 0;
  std::uint64_t transaction = 0;
  std::uint16_t attribute = 0;
  std::uint32_t modifier = 0;

  static MadHeader read(const Mad& mad) {
    return {.base_version = mad[0],
            .management_class = mad[1],
            .class_version = mad[2],
            .method = mad[3],
            .status = load_big_endian<std::uint16_t>(&mad[4]),
            .transaction = load_big_endian<std::uint64_t>(&mad[8]),
            .attribute = load_big_endian<std::uint16_t>(&mad[16]),
            .modifier = load_big_endian<std::uint32_t>(&mad[20])};
  }

  void write(Mad& mad) const {
    mad[0] = base_version;
    mad[1] = management_class;
    mad[2] = class_version;
    mad[3] = method;
    store_big_endian<2>(&mad[4], status);
    store_big_endian<8>(&mad[8], transaction);
    store_big_endian<2>(&mad[16], attribute);
    store_big_endian<4>(&mad[20], modifier);
  }
};

}  // namespace verbline::wire
