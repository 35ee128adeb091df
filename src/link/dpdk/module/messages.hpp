#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace verbline::dpdk {

using LogFunction = void (*)(std::string_view line);

// Sends DPDK's log to Verbline's, from now on.
void take_over_dpdk_log();

// While it exists, whatever this thread prints goes to Verbline's log instead of the program's
// stdout and stderr: the EAL prints its usage on one, and libxdp its remarks on the other. What
// other threads print passes through. One at a time.
class Messages {
 public:
  explicit Messages(LogFunction log);
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;
  ~Messages();

  // The first errors that this thread logged since the last call, or else the text of the number.
  static std::string take_cause(int error_number);

 private:
  std::FILE* stdout_;
  std::FILE* stderr_;
};

}  // namespace verbline::dpdk
