#pragma once

#include "queue/receive_queue.hpp"
#include "verbs/cq.hpp"
#include "verbs/domains.hpp"

namespace verbline::verbs {

// `handle` is its number in the engine.
struct SoftSrq final : ibv_srq, EventSource {
  // Throws Failure.
  SoftSrq(ibv_context* in, const ibv_srq_init_attr_ex& init);

  Use<SoftPd> domain;
  Use<SoftXrcd> xrcd;
  Use<SoftCq> completions;
  // The engine's; touched only under its lock.
  ReceiveQueue* queue = nullptr;
};

}  // namespace verbline::verbs
