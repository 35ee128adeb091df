#include "tools/perf/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "tools/quantity.hpp"

namespace verbline::tools::perf {
namespace {

constexpr Duration redraw_interval = 250ms;
constexpr Duration time_to_wind_down = 3s;
constexpr const char* erase_line = "\r\033[K";

volatile std::sig_atomic_t interrupt_seen = 0;

}  // namespace

void catch_interrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_seen = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
}

bool interrupted() { return interrupt_seen != 0; }

void stop_if_interrupted(bool may_wind_down) {
  if (!interrupted()) return;
  static const Instant noticed = clock_now();
  if (!may_wind_down || clock_now() > noticed + time_to_wind_down) {
    throw Failure(EINTR, "interrupted; there is no result");
  }
}

ProgressLine::ProgressLine(const Plan& plan, std::uint64_t size, bool wanted)
    : plan_(plan),
      size_(size),
      start_(clock_now()),
      drawn_at_(start_),
      due_(wanted && isatty(STDERR_FILENO) != 0 ? start_ + redraw_interval : never) {}

ProgressLine::~ProgressLine() {
  if (drawn_at_ != start_) std::fputs(erase_line, stderr);
}

void ProgressLine::draw(Instant now, std::uint64_t messages) {
  const double done = std::min(
      1.0, plan_.iterations == 0 ? seconds_in(now - start_) / seconds_in(plan_.duration)
                                 : static_cast<double>(messages) /
                                       static_cast<double>(plan_.iterations * plan_.queue_pairs));
  const double rate = static_cast<double>(messages - drawn_messages_) / seconds_in(now - drawn_at_);
  std::string line =
      fmt::format("{}{:>9}  [{:<24}] {:3.0f}%  {} messages/s", erase_line, exact_size(size_),
                  std::string(static_cast<int>(done * 24), '#'), done * 100, rounded_count(rate));
  if (!plan_.test.latency) line += "  " + rounded_bit_rate(rate * static_cast<double>(size_));
  std::fputs(line.c_str(), stderr);
  drawn_at_ = now;
  drawn_messages_ = messages;
  due_ = now + redraw_interval;
}

}  // namespace verbline::tools::perf
