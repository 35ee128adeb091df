// The C library's allocator unmaps memory without calling munmap(), so the hooks on that miss it.
// Other allocators do call it, and are left alone.
#include <gnu/libc-version.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "preload/hook.hpp"
#include "verbs/mapping_change.hpp"

namespace verbline::preload {
namespace {

using verbs::MappingChange;

// Freeing less than this does not by itself make the C library shrink a heap.
constexpr std::size_t smallest_trimmed_block = 64 << 10;
constexpr std::size_t smallest_page = 4096;

constinit std::atomic<void (*)(void*)> hidden_free{nullptr};
constinit std::atomic<bool> allocator_is_c_librarys{false};

// The addresses that giving a block back may unmap.
struct Block {
  explicit Block(void* pointer) {
    if (pointer == nullptr || !allocator_is_c_librarys.load(std::memory_order_relaxed) ||
        !MappingChange::matters()) {
      return;
    }
    start = static_cast<char*>(pointer);
    const std::size_t usable = malloc_usable_size(pointer);
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    // A block in a heap ends in the middle of the next one's header, and so never with a page.
    is_mapping = (address + usable) % smallest_page == 0;
    const std::size_t header = is_mapping ? address % getpagesize() : 0;
    start -= header;
    size = is_mapping || usable >= smallest_trimmed_block ? header + usable : 0;
  }

  char* start = nullptr;
  std::size_t size = 0;
  bool is_mapping = false;
};

bool in_c_library(const void* function) {
  Dl_info given{};
  Dl_info library{};
  return dladdr(function, &given) != 0 &&
         dladdr(reinterpret_cast<const void*>(gnu_get_libc_version), &library) != 0 &&
         given.dli_fbase == library.dli_fbase;
}

}  // namespace
}  // namespace verbline::preload

using verbline::preload::Block;
using verbline::preload::hidden_free;
using verbline::verbs::MappingChange;

VERBLINE_HOOK(void, free, (void* pointer)) {
  if (hidden_free.load(std::memory_order_relaxed) == nullptr) {
    // dlsym() itself may free an earlier error's text. That is leaked.
    static constinit std::atomic<bool> searching{false};
    if (searching.exchange(true)) return;
    hidden_free = VERBLINE_NEXT(free);
  }
  const Block block(pointer);
  if (block.size == 0) return hidden_free.load(std::memory_order_relaxed)(pointer);
  MappingChange change(block.start, block.size);
  hidden_free.load()(pointer);
  if (block.is_mapping) change.unmapped();
}

VERBLINE_HOOK(void*, realloc, (void* pointer, std::size_t size)) {
  const Block before(pointer);
  MappingChange change(before.start, before.size);
  void* const result = VERBLINE_NEXT(realloc)(pointer, size);
  if (before.is_mapping && (result != nullptr || size == 0)) {
    change.unmapped(result == pointer ? Block(result).size : 0);
  }
  return result;
}

namespace {

[[gnu::constructor]] void identify_allocator() {
  using verbline::preload::in_c_library;
  verbline::preload::allocator_is_c_librarys =
      in_c_library(reinterpret_cast<const void*>(VERBLINE_NEXT(free))) &&
      in_c_library(reinterpret_cast<const void*>(VERBLINE_NEXT(realloc))) &&
      in_c_library(reinterpret_cast<const void*>(malloc_usable_size));
  // Not later, in the middle of the program's own dlerror().
  verbline_hook_free(nullptr);
}

}  // namespace
