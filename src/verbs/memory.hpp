#pragma once

#include <memory>

#include "handler/handler.hpp"
#include "verbs/domains.hpp"
#include "verbs/watched_memory.hpp"

namespace verbline::verbs {

struct SoftMr : ibv_mr, Resource {
  explicit SoftMr(SoftPd* in) : ibv_mr{in->context, in}, Resource(in->context), domain(in) {}

  // Calls enter(extent) to put it in the engine's table. If that throws, nothing has changed.
  template <typename Enter>
  void adopt(Extent granted, Enter&& enter) {
    auto watched = std::make_unique<WatchedMemory>(device, granted);
    granted.backing = watched.get();
    enter(granted);
    backing = std::move(watched);
    extent = granted;
    addr = granted.memory;
    length = granted.length;
  }

  Use<SoftPd> domain;
  Extent extent;
  std::unique_ptr<WatchedMemory> backing;
  // Owned here and not by the table, so that the program's `release` runs outside the lock.
  std::shared_ptr<Handler> handler;
};

}  // namespace verbline::verbs
