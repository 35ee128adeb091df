#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>

namespace verbline::verbs {

// Addresses of this process, from `begin` up to but without `end`.
struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  static AddressRange of(const void* start, std::size_t length) {
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    return {first, first + std::min<std::uintptr_t>(length, UINTPTR_MAX - first)};
  }

  bool empty() const { return begin >= end; }
  std::size_t size() const { return end - begin; }
  bool contains(AddressRange other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(AddressRange other) const { return !within(other).empty(); }
  AddressRange within(AddressRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // The least range that holds both.
  AddressRange spanning(AddressRange other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  friend bool operator==(AddressRange, AddressRange) = default;
};

struct Mapping : AddressRange {
  bool readable = false;
  bool writable = false;
  bool shared = false;
  std::uint64_t inode = 0;

  friend bool operator==(const Mapping&, const Mapping&) = default;
};

// The kernel's list of this process's mappings, read once from low addresses to high.
class Mappings {
 public:
  Mappings();

  // False with no /proc, or no descriptor left. The list is empty then.
  explicit operator bool() const { return file_ != nullptr; }
  std::optional<Mapping> next();
  // The mapping that holds the address. Since Linux 6.11 this need not read the ones before it.
  std::optional<Mapping> skip_to(std::uintptr_t address);
  // Whether all of the range is mapped and readable, and writable too if asked.
  bool permit(AddressRange range, bool writable);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace verbline::verbs
