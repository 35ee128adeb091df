#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "link/dpdk/port_plan.hpp"
#include "link/ethernet/port.hpp"

// All that passes between Verbline and the one shared object that links DPDK.
namespace verbline::dpdk {

struct PortRequest {
  PortPlan plan;
  // Stay open as long as the port.
  std::vector<Descriptor> reservations;
  // Receives DPDK's messages, on any thread.
  void (*log)(std::string_view line);
  // Runs work(argument) on a thread that DPDK may pin and that takes no signal, and waits for it.
  void (*run_aside)(void (*work)(void*), void* argument);
};

using Queues = std::vector<std::unique_ptr<ethernet::Port>>;

struct Module {
  // Verbline's. Nothing else here is stable between versions.
  const char* version;
  // Call it on such a thread too. Throws Failure.
  Queues (*open_port)(PortRequest request);
};

inline constexpr const char* module_file = "libverbline-dpdk.so";
inline constexpr const char* module_symbol = "verbline_dpdk_module";

}  // namespace verbline::dpdk
