#pragma once

#include <dlfcn.h>

#include <atomic>

#include "verbs/system_library.hpp"

namespace verbline::preload {

// The definition that one of our hooks hides: the C library's, or a later preload's.
template <verbs::SymbolName Name, typename Function>
Function* next_symbol() {
  static constinit std::atomic<void*> known{nullptr};
  void* function = known.load(std::memory_order_relaxed);
  if (!function) {
    function = dlsym(RTLD_NEXT, Name.text);
    known.store(function, std::memory_order_relaxed);
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace verbline::preload
