#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace verbline {

// An IP address in the form of a RoCEv2 GID: IPv4 is mapped as ::ffff:a.b.c.d.
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  // From 4 or 16 bytes in network order.
  static Address from_ipv4(const void* raw) {
    Address address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
    std::memcpy(&address.bytes[12], raw, 4);
    return address;
  }
  static Address from_ipv6(const void* raw) {
    Address address;
    std::memcpy(address.bytes.data(), raw, 16);
    return address;
  }
  static std::optional<Address> parse(std::string_view text);

  bool is_ipv4() const {
    return load_big_endian<std::uint64_t>(bytes.data()) == 0 &&
           load_big_endian<std::uint32_t>(&bytes[8]) == 0xffff;
  }
  bool is_multicast() const { return is_ipv4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
  bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  bool is_loopback() const;
  // 0.0.0.0 or ::
  bool is_unspecified() const;

  // The 4 or 16 bytes that an IP header holds.
  Bytes raw() const { return Bytes(bytes).subspan(is_ipv4() ? 12 : 0); }
  std::string to_string() const;

  friend bool operator==(const Address& left, const Address& right) {
    return std::memcmp(left.bytes.data(), right.bytes.data(), 16) == 0;
  }
  friend auto operator<=>(const Address&, const Address&) = default;
};

}  // namespace verbline
