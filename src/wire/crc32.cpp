#include "wire/crc32.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace verbline::wire {
namespace {

constexpr std::size_t shortest_to_fold = 256;

#ifdef __x86_64__

// The loop below folds the bytes into a short remainder with the same CRC, which ISA-L then
// finishes. It has two uses. A copy made on the way is free, since the multiplier sets the pace.
// And ISA-L multiplies 128 bits at a time unless it has AVX-512, where some processors could do
// 256.

#define USES_128 gnu::target("avx2,pclmul")
#define USES_256 gnu::target("avx2,pclmul,vpclmulqdq")
#define USES_512 gnu::target("avx2,pclmul,vpclmulqdq,avx512f")

using Lane128 [[gnu::vector_size(16)]] = long long;
using Lane256 [[gnu::vector_size(32)]] = long long;
using Lane512 [[gnu::vector_size(64)]] = long long;

[[USES_128]] void multiply(Lane128& sum, std::int64_t low, std::int64_t high) {
  const Lane128 factors{low, high};
  sum = _mm_clmulepi64_si128(sum, factors, 0x00) ^ _mm_clmulepi64_si128(sum, factors, 0x11);
}

[[USES_256]] void multiply(Lane256& sum, std::int64_t low, std::int64_t high) {
  const Lane256 factors{low, high, low, high};
  sum = _mm256_clmulepi64_epi128(sum, factors, 0x00) ^ _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

[[USES_512]] void multiply(Lane512& sum, std::int64_t low, std::int64_t high) {
  const Lane512 factors{low, high, low, high, low, high, low, high};
  sum = _mm512_clmulepi64_epi128(sum, factors, 0x00) ^ _mm512_clmulepi64_epi128(sum, factors, 0x11);
}

// These templates take their instruction set from the function that they are inlined into. Lanes
// pass by reference, since passing one by value depends on that set.

template <unsigned Lanes, typename Lane>
[[gnu::always_inline]] inline void move_forward(Lane& sum) {
  constexpr unsigned bits = 8 * Lanes * sizeof(Lane);
  constexpr auto low = std::int64_t{polynomial::power(polynomial::x, bits + 32)} << 1;
  constexpr auto high = std::int64_t{polynomial::power(polynomial::x, bits - 32)} << 1;
  multiply(sum, low, high);
}

template <bool Copies, typename Lane>
[[gnu::always_inline]] inline void add(Lane& sum, const std::uint8_t* from, std::uint8_t* to,
                                       std::size_t at) {
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    Lane bytes;
  };
  // Volatile, so that the copy and the sum come from one read.
  const Lane bytes = reinterpret_cast<const volatile Unaligned*>(from + at)->bytes;
  if constexpr (Copies) std::memcpy(to + at, &bytes, sizeof bytes);
  sum ^= bytes;
}

template <typename Lane, bool Copies>
[[gnu::always_inline]] inline std::uint32_t fold(std::uint32_t crc, Bytes bytes, std::uint8_t* to) {
  constexpr std::size_t lane = sizeof(Lane);
  static_assert(4 * lane <= shortest_to_fold);
  const std::uint8_t* const from = bytes.data();
  Lane first{~crc};
  Lane second{};
  Lane third{};
  Lane sum{};
  std::size_t at = 0;
  for (;;) {
    add<Copies>(first, from, to, at);
    add<Copies>(second, from, to, at + lane);
    add<Copies>(third, from, to, at + 2 * lane);
    add<Copies>(sum, from, to, at + 3 * lane);
    at += 4 * lane;
    if (at + 4 * lane > bytes.size()) break;
    move_forward<4>(first);
    move_forward<4>(second);
    move_forward<4>(third);
    move_forward<4>(sum);
  }
  move_forward<3>(first);
  move_forward<2>(second);
  move_forward<1>(third);
  sum ^= first ^ second ^ third;
  for (; at + lane <= bytes.size(); at += lane) {
    move_forward<1>(sum);
    add<Copies>(sum, from, to, at);
  }

  std::array<std::uint8_t, 2 * lane> remainder;
  std::memcpy(remainder.data(), &sum, lane);
  const std::size_t tail = bytes.size() - at;
  std::copy_n(from + at, tail, &remainder[lane]);
  if constexpr (Copies) std::copy_n(&remainder[lane], tail, to + at);
  return crc32_gzip_refl(~0U, remainder.data(), lane + tail);
}

[[USES_256, gnu::flatten]] std::uint32_t fold_256(std::uint32_t crc, Bytes bytes) {
  return fold<Lane256, false>(crc, bytes, nullptr);
}

[[USES_128, gnu::flatten]] std::uint32_t copy_128(std::uint32_t crc, Bytes from, std::uint8_t* to) {
  return fold<Lane128, true>(crc, from, to);
}

[[USES_256, gnu::flatten]] std::uint32_t copy_256(std::uint32_t crc, Bytes from, std::uint8_t* to) {
  return fold<Lane256, true>(crc, from, to);
}

[[USES_512, gnu::flatten]] std::uint32_t copy_512(std::uint32_t crc, Bytes from, std::uint8_t* to) {
  return fold<Lane512, true>(crc, from, to);
}

#undef USES_128
#undef USES_256
#undef USES_512

#endif

Multiplier find_multiplier() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("pclmul")) {
    if (!__builtin_cpu_supports("vpclmulqdq")) return Multiplier::bits128;
    return __builtin_cpu_supports("avx512f") ? Multiplier::bits512 : Multiplier::bits256;
  }
#endif
  return Multiplier::none;
}

}  // namespace

const Multiplier widest_multiplier = find_multiplier();

std::uint32_t crc32(std::uint32_t crc, Bytes bytes, Multiplier multiplier) {
  if (bytes.size() >= shortest_to_fold && multiplier == Multiplier::bits256) {
#ifdef __x86_64__
    return fold_256(crc, bytes);
#endif
  }
  return bytes.empty() ? crc : crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

std::uint32_t copy_with_crc32(std::uint32_t crc, Bytes from, std::uint8_t* to,
                              Multiplier multiplier) {
#ifdef __x86_64__
  if (from.size() >= shortest_to_fold) {
    if (multiplier == Multiplier::bits512) return copy_512(crc, from, to);
    if (multiplier == Multiplier::bits256) return copy_256(crc, from, to);
    if (multiplier == Multiplier::bits128) return copy_128(crc, from, to);
  }
#endif
  std::copy_n(from.data(), from.size(), to);
  return crc32(crc, {to, from.size()}, multiplier);
}

}  // namespace verbline::wire
