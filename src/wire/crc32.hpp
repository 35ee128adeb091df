#pragma once

#include <cstdint>

#include "base/bytes.hpp"

// Ethernet's CRC-32, continued from an earlier result or from zero.
namespace verbline::wire {

// How many bits a processor multiplies without carries at a time. Tests ask for narrower ones.
enum class Multiplier : std::uint8_t { none, bits128, bits256, bits512 };
extern const Multiplier widest_multiplier;

std::uint32_t crc32(std::uint32_t crc, Bytes bytes, Multiplier multiplier = widest_multiplier);
// The result is that of the copy, even if `from` changes meanwhile.
std::uint32_t copy_with_crc32(std::uint32_t crc, Bytes from, std::uint8_t* to,
                              Multiplier multiplier = widest_multiplier);

// Polynomials modulo CRC-32's, in its reflected form: the top bit is the constant term.
namespace polynomial {

inline constexpr std::uint32_t modulus = 0xedb88320;
inline constexpr std::uint32_t one = 0x80000000;
inline constexpr std::uint32_t x = one >> 1;
inline constexpr std::uint32_t inverse_of_x = modulus << 1 | 1;

constexpr std::uint32_t multiply(std::uint32_t left, std::uint32_t right) {
  std::uint32_t product = 0;
  for (int bit = 31; bit >= 0; --bit) {
    product ^= right & -(left >> bit & 1);
    right = right >> 1 ^ (modulus & -(right & 1));
  }
  return product;
}

constexpr std::uint32_t power(std::uint32_t base, unsigned exponent) {
  std::uint32_t result = one;
  for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2 != 0) result = multiply(result, base);
  }
  return result;
}

}  // namespace polynomial
}  // namespace verbline::wire
