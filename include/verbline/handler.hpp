// Functions that the soft device runs when peers write or read a region. A region has at most one,
// until it is replaced or the region is destroyed. On a real NIC each call here throws Error.
#pragma once

#include <verbline/verblinedv.h>

#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <verbline/work.hpp>

namespace verbline {
inline namespace v1 {

// A peer's Write or Read, or one piece of a Write. The spans last for the call.
struct RemoteAccess {
  Operation operation{};
  // The QueuePair::number() here that it came by.
  std::uint32_t queue_pair = 0;
  // Where `memory` starts in the region, in bytes.
  std::uint64_t offset = 0;
  std::span<std::byte> memory;
  // Of a Write: what the peer sent for `memory`. It need not be aligned.
  std::span<const std::byte> incoming;
  // Of a Read: zeros, as many as `memory` has bytes.
  std::span<std::byte> reply;
  // The whole request, of which this may be a piece.
  std::uint64_t request_offset = 0;
  std::uint64_t request_size = 0;
};

enum class Outcome : std::uint8_t {
  // The device stores `incoming`, or answers with `memory`, as if there were no handler.
  proceed = VERBLINEDV_PROCEED,
  // The device stores nothing, or answers with `reply`.
  handled = VERBLINEDV_HANDLED,
  // The peer's work fails as Status::remote_access. Throwing does the same.
  refuse = VERBLINEDV_REFUSE,
};

enum class Delivery : std::uint8_t {
  // One call with all of a request's data, which may be up to 16 MiB.
  whole = VERBLINEDV_DELIVER_WHOLE,
  // One call for each packet of a Write, with no copy and no limit. Reads are whole.
  pieces = VERBLINEDV_DELIVER_PIECES,
  // One call as a request starts, with no `incoming` or `reply`, and no limit.
  nothing = VERBLINEDV_DELIVER_NOTHING,
};

struct HandlerOptions {
  Access operations = Access::remote_write | Access::remote_read;
  Delivery delivery = Delivery::whole;
};

// Runs inside the device, one call at a time, so it must be brief and must not use this API.
using RegionHandler = std::function<Outcome(const RemoteAccess&)>;

enum class Reduction : std::uint8_t {
  sum = VERBLINEDV_SUM,
  min = VERBLINEDV_MIN,
  max = VERBLINEDV_MAX,
};

// The top half of a float, as an element of a region.
struct Bfloat16 {
  std::uint16_t bits = 0;

  // To the nearest, and to even on a tie.
  static constexpr Bfloat16 from(float value) noexcept {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    return {static_cast<std::uint16_t>(
        (is_nan ? wide | 0x400000 : wide + 0x7fff + (wide >> 16 & 1)) >> 16)};
  }
  constexpr float value() const noexcept { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

struct LoggedAccess {
  // Counts from 0. A gap shows how many entries a full log has overwritten.
  std::uint64_t sequence = 0;
  std::chrono::steady_clock::time_point time{};
  Operation operation{};
  std::uint32_t queue_pair = 0;
  // In bytes.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

namespace detail {

VERBLINE_API void set_handler(ibv_mr* region, RegionHandler handler, const HandlerOptions& options);
VERBLINE_API void reduce_on_write(ibv_mr* region, Reduction reduction, unsigned element);
VERBLINE_API void log_accesses(ibv_mr* region, std::size_t capacity);
VERBLINE_API std::span<LoggedAccess> read_log(ibv_mr* region, std::span<LoggedAccess> room);

template <typename T>
constexpr unsigned element_of() {
  if constexpr (std::is_same_v<T, Bfloat16>) return VERBLINEDV_BFLOAT16;
  if constexpr (std::is_same_v<T, float>) return VERBLINEDV_FLOAT;
  if constexpr (std::is_same_v<T, double>) return VERBLINEDV_DOUBLE;
  return VERBLINEDV_INT8 + 2 * std::countr_zero(sizeof(T)) + (std::is_unsigned_v<T> ? 1 : 0);
}

}  // namespace detail

template <typename T>
concept Reducible =
    std::is_same_v<T, Bfloat16> || std::is_same_v<T, float> || std::is_same_v<T, double> ||
    (std::is_integral_v<T> && !std::is_const_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8);

// An empty handler removes the one in place. On return the old one is not running, and is gone.
template <typename T>
void set_handler(const Region<T>& region, RegionHandler handler,
                 const HandlerOptions& options = {}) {
  detail::set_handler(region.native(), std::move(handler), options);
}

// Each Write is combined with the elements that it would have replaced.
template <Reducible T>
void reduce_on_write(const Region<T>& region, Reduction reduction) {
  detail::reduce_on_write(region.native(), reduction, detail::element_of<T>());
}

// Keeps the latest `capacity` Writes and Reads, for read_log().
template <typename T>
void log_accesses(const Region<T>& region, std::size_t capacity) {
  detail::log_accesses(region.native(), capacity);
}

// Moves the oldest entries to the front of `room`, and returns that part.
template <typename T>
std::span<LoggedAccess> read_log(const Region<T>& region, std::span<LoggedAccess> room) {
  return detail::read_log(region.native(), room);
}

}  // namespace v1
}  // namespace verbline
