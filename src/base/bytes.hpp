#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace verbline {

using Bytes = std::span<const std::uint8_t>;
using MutableBytes = std::span<std::uint8_t>;

// Returns the end of the copy. Not std::ranges::copy, which GCC makes a loop over single bytes.
inline std::uint8_t* copy_bytes(Bytes from, std::uint8_t* to) {
  return std::copy_n(from.data(), from.size(), to);
}

// Reads a big-endian field of `Size` bytes at any alignment.
template <typename T, std::size_t Size = sizeof(T)>
constexpr T load_big_endian(const std::uint8_t* from) {
  T value = 0;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Size; ++i) value = static_cast<T>(value << 8 | from[i]);
  return value;
}

// Writes the low `Size` bytes of `value`, big-endian, at any alignment.
template <std::size_t Size>
constexpr void store_big_endian(std::uint8_t* to, std::uint64_t value) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Size; ++i) {
    to[i] = static_cast<std::uint8_t>(value >> (8 * (Size - 1 - i)));
  }
}

}  // namespace verbline
