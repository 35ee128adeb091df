#pragma once

#include <cstdint>
#include <string>
#include <verbline/device.hpp>

#include "tools/perf/plan.hpp"
#include "tools/perf/report.hpp"

namespace verbline::tools::perf {

// All that was typed. Only the wishes concern the other end.
struct Options {
  Wishes wishes;
  std::string server;
  std::uint16_t port = 18515;
  bool rdma_cm = false;
  bool local = false;
  DeviceOptions device;
  Format format = Format::text;
  bool gigabits = false;
};

// Runs the server, the client or both, as the options say, and returns the exit status.
int run_session(const Options& options);

}  // namespace verbline::tools::perf
