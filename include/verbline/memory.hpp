// Registered memory, and views of it here and at a peer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <verbline/device.hpp>

namespace verbline {
inline namespace v1 {

enum class LocalKey : std::uint32_t {};
enum class RemoteKey : std::uint32_t {};

// What peers may do to a region. Combine with |.
enum class Access : std::uint32_t {
  local = 0,
  remote_write = IBV_ACCESS_REMOTE_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC,
};

constexpr Access operator|(Access left, Access right) noexcept {
  return Access{static_cast<std::uint32_t>(left) | static_cast<std::uint32_t>(right)};
}

namespace detail {

// Bytes under a key, with no type. `flags` holds Access bits and `out_of_range`.
struct Extent {
  static constexpr std::uint32_t out_of_range = 1U << 31;

  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint32_t key = 0;
  std::uint32_t flags = 0;

  template <typename T>
  constexpr Extent slice(std::uint64_t offset, std::uint64_t count) const noexcept {
    const std::uint64_t size = bytes / sizeof(T);
    if (count == std::dynamic_extent && offset <= size) count = size - offset;
    if (offset > size || count > size - offset) return {.flags = out_of_range};
    return {address + offset * sizeof(T), count * sizeof(T), key, flags};
  }
};

struct RegionState;

class VERBLINE_API Registration : public Handle<RegionState> {
 public:
  // Allocates zeroed, page-aligned memory.
  Registration(const Device& device, std::size_t count, std::size_t element_size, Access access);
  Registration(const Device& device, const void* memory, std::size_t bytes, bool writable,
               Access access);

  Extent local() const noexcept;
  Extent remote() const noexcept;
  ibv_mr* native() const noexcept;
};

}  // namespace detail

// A view of registered memory in this process. Converts to std::span.
template <typename T>
class Span {
 public:
  constexpr Span() noexcept = default;
  // For memory that was registered through the native handles.
  Span(std::span<T> memory, LocalKey key) noexcept
      : extent_{reinterpret_cast<std::uintptr_t>(memory.data()), memory.size_bytes(),
                static_cast<std::uint32_t>(key)} {}

  T* data() const noexcept { return reinterpret_cast<T*>(extent_.address); }
  std::size_t size() const noexcept { return extent_.bytes / sizeof(T); }
  std::size_t size_bytes() const noexcept { return extent_.bytes; }
  bool empty() const noexcept { return extent_.bytes == 0; }
  LocalKey key() const noexcept { return LocalKey{extent_.key}; }

  T* begin() const noexcept { return data(); }
  T* end() const noexcept { return data() + size(); }
  T& operator[](std::size_t index) const noexcept { return data()[index]; }
  operator std::span<T>() const noexcept { return {data(), size()}; }

  // A range that does not fit gives an empty span, which a post refuses as Status::out_of_range.
  Span subspan(std::size_t offset, std::size_t count = std::dynamic_extent) const noexcept {
    return Span(extent_.slice<T>(offset, count));
  }
  Span first(std::size_t count) const noexcept { return subspan(0, count); }

 private:
  explicit Span(const detail::Extent& extent) noexcept : extent_(extent) {}

  detail::Extent extent_;

  template <typename>
  friend class Region;
  template <bool>
  friend class SpanList;
  friend class Work;
};

// A view of a peer's registered memory. It is 24 plain bytes, to be sent to that peer as they are.
template <typename T>
class RemoteSpan {
 public:
  constexpr RemoteSpan() noexcept = default;
  // For a peer that does not use this API. `count` is in elements.
  constexpr RemoteSpan(std::uint64_t address, std::uint64_t count, RemoteKey key) noexcept
      : extent_{address, count * sizeof(T), static_cast<std::uint32_t>(key),
                static_cast<std::uint32_t>(Access::remote_write | Access::remote_read |
                                           Access::remote_atomic)} {}
  // Any span is also a span of bytes.
  template <typename Other>
    requires std::is_same_v<T, std::byte>
  constexpr RemoteSpan(const RemoteSpan<Other>& other) noexcept : extent_(other.extent_) {}

  constexpr std::uint64_t address() const noexcept { return extent_.address; }
  constexpr std::uint64_t size() const noexcept { return extent_.bytes / sizeof(T); }
  constexpr std::uint64_t size_bytes() const noexcept { return extent_.bytes; }
  constexpr RemoteKey key() const noexcept { return RemoteKey{extent_.key}; }

  // A range that does not fit gives an empty span, which a post refuses as Status::out_of_range.
  constexpr RemoteSpan subspan(std::uint64_t offset,
                               std::uint64_t count = std::dynamic_extent) const noexcept {
    return RemoteSpan(extent_.slice<T>(offset, count));
  }
  constexpr RemoteSpan first(std::uint64_t count) const noexcept { return subspan(0, count); }

 private:
  explicit constexpr RemoteSpan(const detail::Extent& extent) noexcept : extent_(extent) {}

  detail::Extent extent_;

  template <typename>
  friend class RemoteSpan;
  template <typename>
  friend class Region;
  friend class Work;
};

// Keeps memory registered, and is a span of all of it. Once it is destroyed the device no longer
// touches that memory, and work that still names it fails.
template <typename T>
class Region : public Span<T> {
  static_assert(std::is_trivially_copyable_v<T>, "RDMA copies bytes, so T must allow that");

 public:
  // Allocates `count` zeroed elements.
  Region(const Device& device, std::size_t count, Access access = Access::local)
      : Region(detail::Registration(device, count, sizeof(T), access)) {}
  // Registers the caller's memory, which must outlive the region. With a const T it is only read.
  Region(const Device& device, std::span<T> memory, Access access = Access::local)
      : Region(detail::Registration(device, memory.data(), memory.size_bytes(), !std::is_const_v<T>,
                                    access)) {}

  Region(Region&& other) noexcept
      : Span<T>(other.take_span()), registration_(std::move(other.registration_)) {}
  Region& operator=(Region&& other) noexcept {
    Span<T>::operator=(other.take_span());
    registration_ = std::move(other.registration_);
    return *this;
  }

  // What to send to a peer so that it can reach this memory.
  RemoteSpan<std::remove_const_t<T>> remote() const noexcept {
    return RemoteSpan<std::remove_const_t<T>>(registration_.remote());
  }
  // Null if the region is empty.
  ibv_mr* native() const noexcept { return registration_.native(); }

 private:
  explicit Region(detail::Registration registration) noexcept
      : Span<T>(registration.local()), registration_(std::move(registration)) {}

  Span<T> take_span() noexcept { return std::exchange<Span<T>>(*this, {}); }

  detail::Registration registration_;
};

template <typename T, std::size_t Size>
Region(const Device&, std::span<T, Size>, Access = Access::local) -> Region<T>;

}  // namespace v1
}  // namespace verbline
