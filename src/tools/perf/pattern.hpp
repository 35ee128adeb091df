#pragma once

#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/failure.hpp"
#include "base/random.hpp"

namespace verbline::tools::perf {

// The bytes of one message under --verify. They depend on the message and on the place in it, so
// stale, shifted and misdelivered data all show.
class Pattern {
 public:
  Pattern(std::uint64_t queue_pair, std::uint32_t message)
      : queue_pair_(queue_pair),
        message_(message),
        seed_(SeededRandom(queue_pair << 32 | message).next()) {}

  void fill(std::span<std::byte> bytes) const {
    const std::size_t whole = bytes.size() / 8 * 8;
    for (std::size_t offset = 0; offset < whole; offset += 8) {
      const std::uint64_t word = word_at(offset);
      std::memcpy(&bytes[offset], &word, 8);
    }
    for (std::size_t offset = whole; offset < bytes.size(); ++offset)
      bytes[offset] = byte_at(offset);
  }

  // Throws Failure at the first wrong byte.
  void check(std::span<const std::byte> bytes) const {
    std::size_t offset = 0;
    for (; offset + 8 <= bytes.size(); offset += 8) {
      const std::uint64_t word = word_at(offset);
      if (std::memcmp(&bytes[offset], &word, 8) != 0) break;
    }
    for (; offset < bytes.size(); ++offset) {
      if (bytes[offset] == byte_at(offset)) continue;
      throw Failure(
          EBADMSG,
          "--verify failed: byte {} of message {} on queue pair {} is {:#04x}, not {:#04x}; "
          "do not trust this path with data",
          offset, message_, queue_pair_, static_cast<int>(bytes[offset]),
          static_cast<int>(byte_at(offset)));
    }
  }

 private:
  std::uint64_t word_at(std::size_t offset) const {
    return seed_ + offset / 8 * 0x9e3779b97f4a7c15;
  }
  std::byte byte_at(std::size_t offset) const {
    return std::bit_cast<std::array<std::byte, 8>>(word_at(offset))[offset % 8];
  }

  std::uint64_t queue_pair_;
  std::uint32_t message_;
  std::uint64_t seed_;
};

// For what --verify can compare as one number.
inline void check_value(std::string_view what, std::uint64_t found, std::uint64_t expected) {
  if (found == expected) return;
  throw Failure(EBADMSG, "--verify failed: {} is {}, not {}; do not trust this path with data",
                what, found, expected);
}

}  // namespace verbline::tools::perf
