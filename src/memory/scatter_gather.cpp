#include "memory/scatter_gather.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace verbline {
namespace {

template <std::size_t Tail>
void place_with_tail(std::uint8_t* to, Bytes from) {
  const std::size_t body = from.size() - Tail;
  std::memcpy(to, from.data(), body);
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + body, &from[body], Tail);
}

// Calls visit(memory, size) for each stretch of the range, and stops at a key that fails.
template <typename Visitor>
bool walk(const LocalBuffer& buffer, std::uint64_t offset, std::uint64_t length, unsigned access,
          Visitor visit) {
  for (const ibv_sge& segment : buffer.segments) {
    if (length == 0) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    std::uint8_t* memory =
        buffer.table.find_local(buffer.domain, segment.lkey, segment.addr, segment.length, access);
    if (memory == nullptr) return false;
    const std::size_t size = std::min(length, segment.length - offset);
    visit(memory + offset, size);
    length -= size;
    offset = 0;
  }
  return true;
}

}  // namespace

void place(std::uint8_t* to, Bytes from) {
  if (from.size() >= 8) {
    place_with_tail<8>(to, from);
  } else if (from.size() >= 4) {
    place_with_tail<4>(to, from);
  } else if (from.size() >= 2) {
    place_with_tail<2>(to, from);
  } else if (!from.empty()) {
    place_with_tail<1>(to, from);
  }
}

bool LocalBuffer::allows(unsigned access) const {
  return walk(*this, 0, UINT64_MAX, access, [](const std::uint8_t*, std::size_t) {});
}

std::optional<std::size_t> LocalBuffer::gather(std::uint64_t offset, std::size_t length,
                                               Bytes* pieces) const {
  std::size_t count = 0;
  const auto add = [&](const std::uint8_t* memory, std::size_t size) {
    pieces[count++] = {memory, size};
  };
  if (!walk(*this, offset, length, 0, add)) return std::nullopt;
  return count;
}

bool LocalBuffer::scatter(std::uint64_t offset, Bytes data) const {
  return walk(*this, offset, data.size(), IBV_ACCESS_LOCAL_WRITE,
              [&data](std::uint8_t* memory, std::size_t size) {
                place(memory, data.first(size));
                data = data.subspan(size);
              });
}

}  // namespace verbline
