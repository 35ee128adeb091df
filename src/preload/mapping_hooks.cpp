// Keeps the device out of registered memory before the program unmaps or protects it.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdint>

#include "preload/hook.hpp"
#include "verbs/mapping_change.hpp"

namespace verbline::preload {
namespace {

using verbs::MappingChange;

// An allocator maps its first memory before the hooks know what they hide, and finding that out may
// allocate. Until then they make the system call themselves.
constinit std::atomic<bool> ready{false};

std::size_t whole_pages(std::size_t length) {
  const auto mask = static_cast<std::size_t>(getpagesize()) - 1;
  return (length + mask) & ~mask;
}

template <typename Map>
void* map(void* start, std::size_t length, int flags, Map&& call) {
  MappingChange change(start, flags & MAP_FIXED ? whole_pages(length) : 0);
  void* const result = call();
  if (result != MAP_FAILED) change.unmapped();
  return result;
}

}  // namespace
}  // namespace verbline::preload

using verbline::preload::ready;
using verbline::preload::whole_pages;
using verbline::verbs::MappingChange;

VERBLINE_HOOK(void*, mmap,
              (void* start, std::size_t length, int rights, int flags, int fd, off_t offset)) {
  if (!ready) {
    return reinterpret_cast<void*>(
        syscall(SYS_mmap, start, length, long{rights}, long{flags}, long{fd}, offset));
  }
  return verbline::preload::map(start, length, flags, [&] {
    return VERBLINE_NEXT(mmap)(start, length, rights, flags, fd, offset);
  });
}

VERBLINE_HOOK(void*, mmap64,
              (void* start, std::size_t length, int rights, int flags, int fd, off_t offset)) {
  if (!ready) return verbline_hook_mmap(start, length, rights, flags, fd, offset);
  return verbline::preload::map(start, length, flags, [&] {
    return VERBLINE_NEXT(mmap64)(start, length, rights, flags, fd, offset);
  });
}

VERBLINE_HOOK(int, munmap, (void* start, std::size_t length)) {
  if (!ready) return static_cast<int>(syscall(SYS_munmap, start, length));
  MappingChange change(start, whole_pages(length));
  const int result = VERBLINE_NEXT(munmap)(start, length);
  if (result == 0) change.unmapped();
  return result;
}

VERBLINE_HOOK(void*, mremap,
              (void* start, std::size_t length, std::size_t new_length, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  void* const target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  if (!ready) {
    return reinterpret_cast<void*>(
        syscall(SYS_mremap, start, length, new_length, long{flags}, target));
  }
  const std::size_t before = whole_pages(length);
  const std::size_t after = whole_pages(new_length);
  const bool may_move = flags != 0 && (after > before || flags != MREMAP_MAYMOVE);
  const std::size_t safe = may_move ? 0 : std::min(before, after);
  MappingChange source(static_cast<char*>(start) + safe, before - safe);
  MappingChange replaced(target, flags & MREMAP_FIXED ? after : 0);
  void* const result = VERBLINE_NEXT(mremap)(start, length, new_length, flags, target);
  if (result == MAP_FAILED) return result;
  source.unmapped(result == start ? after - safe : 0);
  replaced.unmapped();
  return result;
}

VERBLINE_HOOK(int, mprotect, (void* start, std::size_t length, int rights)) {
  if (!ready) return static_cast<int>(syscall(SYS_mprotect, start, length, long{rights}));
  using enum MappingChange::Kind;
  const bool forbids = (rights & (PROT_READ | PROT_WRITE)) != (PROT_READ | PROT_WRITE);
  const MappingChange change(start, forbids ? whole_pages(length) : 0,
                             rights & PROT_READ ? forbids_writing : forbids_access);
  return VERBLINE_NEXT(mprotect)(start, length, rights);
}

VERBLINE_HOOK(int, shmdt, (const void* start)) {
  MappingChange change(start, MappingChange::matters() ? MappingChange::segment_size(start) : 0,
                       MappingChange::Kind::detaches);
  const int result = VERBLINE_NEXT(shmdt)(start);
  if (result == 0) change.unmapped();
  return result;
}

namespace {

[[gnu::constructor]] void find_hidden_functions() {
  ready = VERBLINE_NEXT(mmap) && VERBLINE_NEXT(mmap64) && VERBLINE_NEXT(munmap) &&
          VERBLINE_NEXT(mremap) && VERBLINE_NEXT(mprotect);
}

}  // namespace
