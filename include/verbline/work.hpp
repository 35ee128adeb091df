// What can be posted. Each moves the whole of `from`, which must fit where it is going. Memory that
// work names must stay as it is until that work, or later work on its queue, has completed.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <verbline/memory.hpp>

namespace verbline {
inline namespace v1 {

class Destination;

enum class Operation : std::uint8_t {
  send,
  write,
  read,
  fetch_add,
  compare_swap,
  receive,
  // A peer's Write with an immediate landed, and used up a Receive without touching its memory.
  write_notice,
  deadline_receive,
};

// Combine with |.
enum class Flags : std::uint8_t {
  none = 0,
  // No completion unless it fails. Its place in the queue is free once later work completes.
  unsignaled = IBV_SEND_SIGNALED,
  // Starts only when earlier reads and atomics have completed.
  fenced = IBV_SEND_FENCE,
};

constexpr Flags operator|(Flags left, Flags right) noexcept {
  return static_cast<Flags>(static_cast<unsigned>(left) | static_cast<unsigned>(right));
}

// No span, one span, or a view of an array or vector of spans that must last until it is posted.
template <bool Writable>
class SpanList {
  template <typename T>
  static constexpr bool allows = !Writable || !std::is_const_v<T>;

 public:
  constexpr SpanList() noexcept = default;

  template <typename T>
    requires allows<T>
  SpanList(const Span<T>& span) noexcept : one_(span.extent_) {}

  template <typename T>
  SpanList(Region<T>&& about_to_be_destroyed) = delete;

  template <typename List, typename Element = std::remove_cv_t<typename List::value_type>,
            typename T = std::remove_pointer_t<decltype(Element().data())>>
    requires std::same_as<Element, Span<T>> && allows<T>
  SpanList(const List& spans) noexcept : many_(spans.data()), count_(spans.size()) {}

 private:
  detail::Extent one_{};
  const void* many_ = nullptr;
  std::size_t count_ = 0;

  friend class Work;
  friend detail::Internals;
};

using Gather = SpanList<false>;
using Scatter = SpanList<true>;

// Room for one message from a peer. Receives are used in the order they were posted.
struct Receive {
  Scatter into{};
  std::uint64_t id = 0;
};

// A message for the peer's next Receive.
struct Send {
  Gather from{};
  // Datagrams need it, and connections must not have it.
  const Destination* to = nullptr;
  std::optional<std::uint32_t> immediate{};
  std::uint64_t id = 0;
  Flags flags{};
};

// Stores into the peer's memory. The peer is told only if there is an immediate.
struct Write {
  Gather from{};
  RemoteSpan<std::byte> to{};
  std::optional<std::uint32_t> immediate{};
  std::uint64_t id = 0;
  Flags flags{};
};

struct Read {
  RemoteSpan<std::byte> from{};
  Scatter into{};
  std::uint64_t id = 0;
  Flags flags{};
};

// Atomics act on the first element of `at`, and put its old value in the first of `before`.
struct FetchAdd {
  RemoteSpan<std::uint64_t> at{};
  std::uint64_t add = 0;
  Span<std::uint64_t> before{};
  std::uint64_t id = 0;
  Flags flags{};
};

struct CompareSwap {
  RemoteSpan<std::uint64_t> at{};
  std::uint64_t expected = 0;
  std::uint64_t desired = 0;
  Span<std::uint64_t> before{};
  std::uint64_t id = 0;
  Flags flags{};
};

// Any of the above but a Receive, so that one batch can mix them.
class Work {
 public:
  Work(const Send& send) noexcept
      : operation_(Operation::send),
        flags_(send.flags),
        immediate_(send.immediate),
        id_(send.id),
        local_(send.from),
        destination_(send.to) {}

  Work(const Write& write) noexcept
      : operation_(Operation::write),
        flags_(write.flags),
        immediate_(write.immediate),
        id_(write.id),
        local_(write.from),
        remote_(write.to.extent_) {}

  Work(const Read& read) noexcept
      : operation_(Operation::read), flags_(read.flags), id_(read.id), remote_(read.from.extent_) {
    local_.one_ = read.into.one_;
    local_.many_ = read.into.many_;
    local_.count_ = read.into.count_;
  }

  Work(const FetchAdd& atomic) noexcept
      : operation_(Operation::fetch_add),
        flags_(atomic.flags),
        id_(atomic.id),
        local_(atomic.before.first(1)),
        remote_(atomic.at.first(1).extent_),
        operand_(atomic.add) {}

  Work(const CompareSwap& atomic) noexcept
      : operation_(Operation::compare_swap),
        flags_(atomic.flags),
        id_(atomic.id),
        local_(atomic.before.first(1)),
        remote_(atomic.at.first(1).extent_),
        operand_(atomic.expected),
        desired_(atomic.desired) {}

 private:
  Operation operation_;
  Flags flags_;
  std::optional<std::uint32_t> immediate_{};
  std::uint64_t id_;
  Gather local_{};
  detail::Extent remote_{};
  std::uint64_t operand_ = 0;
  std::uint64_t desired_ = 0;
  const Destination* destination_ = nullptr;

  friend detail::Internals;
};

}  // namespace v1
}  // namespace verbline
