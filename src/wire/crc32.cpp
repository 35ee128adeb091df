#include "wire/crc32.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace verbline::wire {
namespace {

#ifdef __x86_64__

// ISA-L multiplies 128 bits at a time unless it has AVX-512. On processors that can multiply 256
// but lack AVX-512, the loop below is twice as fast. It folds the bytes into a short remainder with
// the same CRC, which ISA-L then finishes.
const bool folds_wider = [] {
  __builtin_cpu_init();
  return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2") &&
         !__builtin_cpu_supports("avx512f");
}();

constexpr std::size_t lane = sizeof(__m256i);
constexpr std::size_t shortest_to_fold = 8 * lane;

// Moves `sum` forward by `Distance` bytes, and adds the bytes that lie there.
template <unsigned Distance>
[[gnu::target("avx2,vpclmulqdq")]] __m256i fold(__m256i sum, __m256i there) {
  constexpr auto low = std::int64_t{polynomial::power(polynomial::x, 8 * Distance + 32)} << 1;
  constexpr auto high = std::int64_t{polynomial::power(polynomial::x, 8 * Distance - 32)} << 1;
  const __m256i factors = _mm256_set_epi64x(high, low, high, low);
  return _mm256_clmulepi64_epi128(sum, factors, 0x00) ^ there ^
         _mm256_clmulepi64_epi128(sum, factors, 0x11);
}

template <bool Copies>
[[gnu::target("avx2")]] __m256i take(const std::uint8_t* from, std::uint8_t* to, std::size_t at) {
  __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
  if constexpr (Copies) {
    asm("" : "+x"(bytes));  // The compiler must not read the source a second time.
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + at), bytes);
  }
  return bytes;
}

template <bool Copies>
[[gnu::target("avx2,vpclmulqdq")]] std::uint32_t fold_all(std::uint32_t crc, Bytes bytes,
                                                          std::uint8_t* to) {
  const std::uint8_t* const from = bytes.data();
  __m256i first = take<Copies>(from, to, 0) ^ _mm256_set_epi64x(0, 0, 0, ~crc);
  __m256i second = take<Copies>(from, to, lane);
  __m256i third = take<Copies>(from, to, 2 * lane);
  __m256i fourth = take<Copies>(from, to, 3 * lane);
  std::size_t at = 4 * lane;
  for (; at + 4 * lane <= bytes.size(); at += 4 * lane) {
    first = fold<4 * lane>(first, take<Copies>(from, to, at));
    second = fold<4 * lane>(second, take<Copies>(from, to, at + lane));
    third = fold<4 * lane>(third, take<Copies>(from, to, at + 2 * lane));
    fourth = fold<4 * lane>(fourth, take<Copies>(from, to, at + 3 * lane));
  }
  __m256i sum = fold<lane>(fold<2 * lane>(first, third), fold<2 * lane>(second, fourth));
  for (; at + lane <= bytes.size(); at += lane) sum = fold<lane>(sum, take<Copies>(from, to, at));

  std::array<std::uint8_t, 2 * lane> remainder;
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(remainder.data()), sum);
  const std::size_t tail = bytes.size() - at;
  std::copy_n(from + at, tail, &remainder[lane]);
  if constexpr (Copies) std::copy_n(&remainder[lane], tail, to + at);
  return crc32_gzip_refl(~0U, remainder.data(), lane + tail);
}

#endif

}  // namespace

std::uint32_t crc32(std::uint32_t crc, Bytes bytes) {
#ifdef __x86_64__
  if (bytes.size() >= shortest_to_fold && folds_wider) return fold_all<false>(crc, bytes, nullptr);
#endif
  return bytes.empty() ? crc : crc32_gzip_refl(crc, bytes.data(), bytes.size());
}

std::uint32_t copy_with_crc32(std::uint32_t crc, Bytes from, std::uint8_t* to) {
#ifdef __x86_64__
  if (from.size() >= shortest_to_fold && folds_wider) return fold_all<true>(crc, from, to);
#endif
  std::copy_n(from.data(), from.size(), to);
  return crc32(crc, {to, from.size()});
}

}  // namespace verbline::wire
