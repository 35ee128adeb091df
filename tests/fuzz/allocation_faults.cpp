// Every form is replaced, since a sanitizer's own would not match ours.
#include "fuzz/allocation_faults.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using Alignment = std::align_val_t;
using Quiet = const std::nothrow_t&;

void* allocate(std::size_t size, Alignment alignment = {}) noexcept {
  if (verbline::test::AllocationFaults::strikes()) return nullptr;
  void* memory = nullptr;
  const std::size_t least = alignof(std::max_align_t);
  const int error = posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), least),
                                   std::max<std::size_t>(size, 1));
  return error == 0 ? memory : nullptr;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

void* operator new(std::size_t size) { return or_throw(allocate(size)); }
void* operator new[](std::size_t size) { return or_throw(allocate(size)); }
void* operator new(std::size_t size, Alignment to) { return or_throw(allocate(size, to)); }
void* operator new[](std::size_t size, Alignment to) { return or_throw(allocate(size, to)); }
void* operator new(std::size_t size, Quiet) noexcept { return allocate(size); }
void* operator new[](std::size_t size, Quiet) noexcept { return allocate(size); }
void* operator new(std::size_t size, Alignment to, Quiet) noexcept { return allocate(size, to); }
void* operator new[](std::size_t size, Alignment to, Quiet) noexcept { return allocate(size, to); }

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, Alignment) noexcept { std::free(memory); }
void operator delete[](void* memory, Alignment) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, Alignment) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t, Alignment) noexcept { std::free(memory); }
