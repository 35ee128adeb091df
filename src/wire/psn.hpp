#pragma once

#include <cstdint>

namespace verbline::wire {

// A packet sequence number, counted in 64 bits so that plain comparison works. The wire carries
// the low 24.
using Psn = std::uint64_t;

inline constexpr std::uint32_t psn_mask = 0xffffff;

// Starts well above zero, so that a number from just before the start still compares as earlier.
constexpr Psn first_psn(std::uint32_t on_wire) { return (Psn{1} << 40) + (on_wire & psn_mask); }

constexpr std::uint32_t narrow(Psn psn) { return static_cast<std::uint32_t>(psn) & psn_mask; }

// The number nearest to `near` whose low `Bits` bits are `on_wire`.
template <int Bits = 24>
constexpr std::uint64_t widen(std::uint32_t on_wire, std::uint64_t near) {
  constexpr int spare = 64 - Bits;
  const auto distance = static_cast<std::int64_t>((on_wire - near) << spare) >> spare;
  return near + static_cast<std::uint64_t>(distance);
}

}  // namespace verbline::wire
