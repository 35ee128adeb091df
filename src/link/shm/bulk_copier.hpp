#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "link/shm/ring.hpp"

namespace verbline::shm {

// Copies large payloads into a ring. Where the two cores share a cache, ordinary stores are twice
// as fast as those that bypass it; where they do not, it is the other way round. Processes move
// between cores, so it keeps timing both.
class BulkCopier {
 public:
  static constexpr std::size_t least_size = 16 << 10;

  void copy(Bytes from, std::uint8_t* to) {
    const Instant start = clock_now();
    if (bypasses_) {
      stream(from, to);
    } else {
      copy_bytes(from, to);
    }
    // The first lap still meets the lines as the other kind of store left them.
    bytes_ += from.size();
    if (bytes_ > Ring::data_size) time_ += clock_now() - start;
    if (bytes_ >= 2 * Ring::data_size) end_spell();
  }

 private:
  static constexpr unsigned spells_between_trials = 64;

  static void stream(Bytes from, std::uint8_t* to) {
    std::size_t at = 0;
#ifdef __SSE2__
    at = std::min(-reinterpret_cast<std::uintptr_t>(to) % cache_line, from.size());
    std::copy_n(from.data(), at, to);
    for (; at + cache_line <= from.size(); at += cache_line) {
      const auto* const source = reinterpret_cast<const __m128i*>(&from[at]);
      auto* const target = reinterpret_cast<__m128i*>(to + at);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
    }
    _mm_sfence();
#endif
    copy_bytes(from.subspan(at), to + at);
  }

  void end_spell() {
    lap_times_[bypasses_ ? 1 : 0] = time_;
    const bool on_trial = spells_++ % spells_between_trials == 0;
    bypasses_ = (lap_times_[1] < lap_times_[0]) != on_trial;
    bytes_ = 0;
    time_ = {};
  }

  bool bypasses_ = false;
  unsigned spells_ = 0;
  std::size_t bytes_ = 0;
  Duration time_{};
  // The latest of each kind.
  std::array<Duration, 2> lap_times_{Duration::zero(), Duration::max()};
};

}  // namespace verbline::shm
