// Writes that prefer time to completeness: placed as they arrive, and never resent. They need soft
// devices and QueuePairOptions::deadline_depth at both ends. The nth DeadlineWrite of one end
// belongs to the nth DeadlineReceive of the other, which must be posted before it arrives.
#pragma once

#include <chrono>
#include <cstdint>
#include <verbline/work.hpp>

namespace verbline {
inline namespace v1 {

// From the post. It has no default, so it cannot be forgotten. Zero or less has passed already.
struct Timeout {
  template <std::integral Count, typename Unit>
  constexpr Timeout(std::chrono::duration<Count, Unit> given) noexcept
      : span(given <= given.zero()                          ? limit.zero()
             : std::chrono::duration<double>(given) < limit ? given
                                                            : limit) {}

  static constexpr auto limit = std::chrono::nanoseconds::max();
  std::chrono::nanoseconds span;
};

// In bytes, from the start of a DeadlineReceive's `into`.
struct ByteRange {
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
};

// Completes when all of it has left, or at the timeout. Completion::size() is what left.
struct DeadlineWrite {
  // One span.
  Gather from{};
  RemoteSpan<std::byte> to{};
  Timeout timeout;
  std::uint64_t id = 0;
};

// Completes when all of `into` has been written, or at the timeout, and nothing lands after that.
struct DeadlineReceive {
  // One span: what the write is expected to fill.
  Scatter into{};
  // Its first Completion::range_count() elements will say what arrived, in ascending order. A
  // packet that would need one more is dropped; one for every two packets is always enough.
  Span<ByteRange> arrived{};
  Timeout timeout;
  std::uint64_t id = 0;
};

}  // namespace v1
}  // namespace verbline
