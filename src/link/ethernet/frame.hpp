#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "wire/address.hpp"

namespace verbline::ethernet {

using Mac = std::array<std::uint8_t, 6>;

inline constexpr Mac broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr std::size_t untagged_header_size = 14;
inline constexpr std::size_t tagged_header_size = 18;
// Without the frame check sequence, which the port adds.
inline constexpr std::size_t min_frame_size = 60;

enum class Type : std::uint16_t { ipv4 = 0x0800, arp = 0x0806, vlan = 0x8100, ipv6 = 0x86dd };

inline Type type_of(const Address& address) { return address.is_ipv4() ? Type::ipv4 : Type::ipv6; }
inline bool is_group(const Mac& mac) { return (mac[0] & 1) != 0; }
Mac mac_at(const std::uint8_t* from);
Mac mac_of_group(const Address& group);

struct Header {
  Mac destination{};
  Mac source{};
  Type type{};
  // Zero for an untagged frame, which has no priority either.
  std::uint16_t vlan = 0;
  std::uint8_t priority = 0;

  std::size_t size() const { return vlan == 0 ? untagged_header_size : tagged_header_size; }
};

[[nodiscard]] bool parse(Bytes frame, Header& header, Bytes& payload);
// Returns the end of the header.
std::uint8_t* write_header(const Header& header, std::uint8_t* to);

}  // namespace verbline::ethernet
