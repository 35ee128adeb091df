#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace verbline::encryption {

// Admits each counter once, in any order, as RFC 6479 does for IPsec. It is wide because a session
// counts the packets to all its peers, which spraying reorders.
class ReplayWindow {
  static constexpr std::size_t word_count = 512;

 public:
  // How far below the highest counter one can be and still be admitted.
  static constexpr std::uint64_t reach = (word_count - 1) * 64;

  [[nodiscard]] bool admit(std::uint64_t counter) {
    if (counter + reach < highest_) return false;
    if (counter > highest_) {
      const std::uint64_t steps = std::min<std::uint64_t>(counter / 64 - highest_ / 64, word_count);
      for (std::uint64_t i = 0; i < steps; ++i) words_[(counter / 64 - i) % word_count] = 0;
      highest_ = counter;
    }
    std::uint64_t& word = words_[counter / 64 % word_count];
    const std::uint64_t bit = std::uint64_t{1} << counter % 64;
    const bool fresh = (word & bit) == 0;
    word |= bit;
    return fresh;
  }

 private:
  std::uint64_t highest_ = 0;
  std::array<std::uint64_t, word_count> words_{};
};

}  // namespace verbline::encryption
