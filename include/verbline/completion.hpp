#pragma once

#include <endian.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <verbline/work.hpp>

namespace verbline {
inline namespace v1 {

inline constexpr std::chrono::nanoseconds forever = std::chrono::nanoseconds::max();

// The outcome of one piece of work. If it failed, only status(), id() and queue_pair() are known.
class VERBLINE_API [[nodiscard]] Completion {
 public:
  Status status() const noexcept { return native_.status == IBV_WC_SUCCESS ? Status() : failure(); }
  std::uint64_t id() const noexcept { return native_.wr_id; }
  // Its QueuePair::number(), for queues that several share.
  std::uint32_t queue_pair() const noexcept { return native_.qp_num; }
  Operation operation() const noexcept;
  // The bytes that arrived, for a Receive. A datagram's count includes its DatagramHeader.
  std::uint32_t size() const noexcept { return native_.byte_len; }
  std::optional<std::uint32_t> immediate() const noexcept {
    if ((native_.opcode & IBV_WC_RECV) == 0 || (native_.wc_flags & IBV_WC_WITH_IMM) == 0) return {};
    return be32toh(native_.imm_data);
  }
  // How many ranges of a DeadlineReceive's `arrived` have been filled.
  std::uint32_t range_count() const noexcept {
    return operation() == Operation::deadline_receive ? be32toh(native_.imm_data) : 0;
  }

  struct Checked;
  // This completion if it succeeded, else an Error.
  Checked or_throw() const;

  const ibv_wc& native() const noexcept { return native_; }

 private:
  Status failure() const noexcept;

  ibv_wc native_{};

  friend detail::Internals;
};

// A completion that has succeeded, and so may be ignored.
struct Completion::Checked : Completion {};

inline Completion::Checked Completion::or_throw() const {
  status().or_throw();
  return {*this};
}

namespace detail {
struct CompletionQueueState;
}

// Where finished work is reported. Any thread may poll, but only one at a time may wait.
class VERBLINE_API CompletionQueue : public detail::Handle<detail::CompletionQueueState> {
 public:
  // `capacity` must cover all the work that can be outstanding on it. wait() polls for `spin`
  // before it sleeps.
  CompletionQueue(const Device& device, std::uint32_t capacity,
                  std::chrono::nanoseconds spin = std::chrono::microseconds(50));

  // What is ready now. The second form fills the front of `room`, and returns that part.
  [[nodiscard]] std::optional<Completion> poll() noexcept;
  [[nodiscard]] std::span<Completion> poll(std::span<Completion> room) noexcept;

  // Blocks for one completion. Its status is Status::timed_out if none came.
  Completion wait(std::chrono::nanoseconds timeout = forever) noexcept;
  // Blocks for at least one. Empty if none came.
  [[nodiscard]] std::span<Completion> wait(std::span<Completion> room,
                                           std::chrono::nanoseconds timeout = forever) noexcept;

  // For poll(2) or epoll. After this call, whenever poll() has found nothing, the descriptor
  // becomes readable with the next completion. Do not read from it or close it.
  int descriptor() noexcept;

  ibv_cq* native() const noexcept;

 private:
  using Handle::Handle;

  friend detail::Internals;
};

}  // namespace v1
}  // namespace verbline
