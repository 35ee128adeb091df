#pragma once

#include <cstdint>

#include "base/time.hpp"
#include "tools/perf/plan.hpp"

// What the user sees of a running test, and how they end it early.
namespace verbline::tools::perf {

// From here on the first SIGINT only asks the run to wind down. A second one ends the process.
void catch_interrupt();
bool interrupted();
// Throws Failure after an interrupt: at once, or if `may_wind_down` only when that takes too long.
void stop_if_interrupted(bool may_wind_down);

// One line on stderr that is rewritten as the run goes, if stderr is a terminal.
class ProgressLine {
 public:
  ProgressLine(const Plan& plan, std::uint64_t size, bool wanted);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void update(Instant now, std::uint64_t messages) {
    if (now >= due_) draw(now, messages);
  }

 private:
  void draw(Instant now, std::uint64_t messages);

  const Plan& plan_;
  const std::uint64_t size_;
  const Instant start_;
  Instant drawn_at_;
  Instant due_;
  std::uint64_t drawn_messages_ = 0;
};

}  // namespace verbline::tools::perf
