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

#ifdef __x86_64__

// The loop below folds the bytes into a short remainder with the same CRC, which ISA-L then
// finishes. It has two uses. A copy made on the way is free, since the multiplier sets the pace.
// And ISA-L multiplies 128 bits at a time unless it has AVX-512, where some processors could do
// 256.
enum class Folding { none, narrow, wide };

const Folding folding = [] {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("pclmul")) return Folding::none;
  if (!__builtin_cpu_supports("vpclmulqdq")) return Folding::narrow;
  return __builtin_cpu_supports("avx512f") ? Folding::none : Folding::wide;
}();

constexpr std::size_t shortest_to_fold = 256;

// The narrow form uses none of the wide multiplications that this allows.
#define FOLDING [[gnu::target("avx2,pclmul,vpclmulqdq")]]

using Narrow [[gnu::vector_size(16)]] = long long;
using Wide [[gnu::vector_size(32)]] = long long;

FOLDING Narrow multiply(Narrow sum, std::int64_t low, std::int64_t high) {
  const Narrow factors{low, high};
  return _mm_clmulepi64_si128(sum, factors, 0x00) ^ _mm_clmulepi64_si128(sum, factors, 0x11);
}

FOLDING Wide multiply(Wide sum, std::int64_t low, std::int64_t high) {
  const Wide factors{low, high, low, high};
  return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^
         _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

// Moves `sum` forward by `Distance` lanes, and adds the bytes that lie there.
template <unsigned Distance, typename Lane>
FOLDING Lane fold(Lane sum, Lane there) {
  constexpr unsigned bits = 8 * Distance * sizeof(Lane);
  constexpr auto low = std::int64_t{polynomial::power(polynomial::x, bits + 32)} << 1;
  constexpr auto high = std::int64_t{polynomial::power(polynomial::x, bits - 32)} << 1;
  return multiply(sum, low, high) ^ there;
}

template <typename Lane, bool Copies>
FOLDING Lane take(const std::uint8_t* from, std::uint8_t* to, std::size_t at) {
  Lane bytes;
  std::memcpy(&bytes, from + at, sizeof bytes);
  if constexpr (Copies) {
    asm("" : "+x"(bytes));  // The compiler must not read the source a second time.
    std::memcpy(to + at, &bytes, sizeof bytes);
  }
  return bytes;
}

template <typename Lane, bool Copies>
FOLDING std::uint32_t fold_all(std::uint32_t crc, Bytes bytes, std::uint8_t* to) {
  constexpr std::size_t lane = sizeof(Lane);
  constexpr auto next = take<Lane, Copies>;
  const std::uint8_t* const from = bytes.data();
  Lane first = next(from, to, 0) ^ Lane { ~crc };
  Lane second = next(from, to, lane);
  Lane third = next(from, to, 2 * lane);
  Lane fourth = next(from, to, 3 * lane);
  std::size_t at = 4 * lane;
  for (; at + 4 * lane <= bytes.size(); at += 4 * lane) {
    first = fold<4>(first, next(from, to, at));
    second = fold<4>(second, next(from, to, at + lane));
    third = fold<4>(third, next(from, to, at + 2 * lane));
    fourth = fold<4>(fourth, next(from, to, at + 3 * lane));
  }
  Lane sum = fold<1>(fold<2>(first, third), fold<2>(second, fourth));
  for (; at + lane <= bytes.size(); at += lane) sum = fold<1>(sum, next(from, to, at));

  std::array<std::uint8_t, 2 * lane> remainder;
  std::memcpy(remainder.data(), &sum, lane);
  const std::size_t tail = bytes.size() - at;
  std::copy_n(from + at, tail, &remainder[lane]);
  if constexpr (Copies) std::copy_n(&remainder[lane], tail, to + at);
  return crc32_gzip_refl(~0U, remainder.data(), lane + tail);
}

#undef FOLDING

#endif

}  // namespace

std::uint32_t crc32(std::uint32_t crc, Bytes bytes) {
#ifdef __x86_64__
  if (bytes.size() >= shortest_to_fold && folding == Folding::wide) {
    return fold_all<Wide, false>(crc, bytes, nullptr);
  }
#endif
  return bytes.empty() ? crc : crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

std::uint32_t copy_with_crc32(std::uint32_t crc, Bytes from, std::uint8_t* to) {
#ifdef __x86_64__
  if (from.size() >= shortest_to_fold) {
    if (folding == Folding::wide) return fold_all<Wide, true>(crc, from, to);
    if (folding == Folding::narrow) return fold_all<Narrow, true>(crc, from, to);
  }
#endif
  std::copy_n(from.data(), from.size(), to);
  return crc32(crc, {to, from.size()});
}

}  // namespace verbline::wire
