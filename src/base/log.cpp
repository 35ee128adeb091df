#include "base/log.hpp"

// Not only core.h: Clang 18 and later name vformat_to differently from a library that GCC built.
#include <fmt/format.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>

#include "base/write_safely.hpp"

namespace verbline::log {
namespace {

constexpr int lines_per_second = 100;
constexpr std::size_t longest_line = 1024;

std::atomic<Level> current_level{Level::error};
std::atomic<std::time_t> current_second{0};
std::atomic<int> lines_this_second{0};

iovec piece(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

}  // namespace

void set_level(Level level) { current_level.store(level, std::memory_order_relaxed); }

bool enabled(Level level) { return level <= current_level.load(std::memory_order_relaxed); }

void write_unlimited(std::string_view line) {
  const int saved_errno = errno;
  const std::array pieces{piece("verbline: "), piece(line), piece("\n")};
  write_safely(STDERR_FILENO, pieces);
  errno = saved_errno;
}

void write(std::string_view line) {
  const std::time_t second = std::time(nullptr);
  if (current_second.exchange(second) != second) lines_this_second = 0;
  const int count = ++lines_this_second;
  if (count == lines_per_second) line = "too many log lines; dropping the rest of this second's";
  if (count <= lines_per_second) write_unlimited(line);
}

void write_formatted(Level level, fmt::string_view format, fmt::format_args args) {
  if (!enabled(level)) return;
  std::array<char, longest_line> line{};
  const auto result = fmt::vformat_to_n(line.data(), line.size(), format, args);
  write({line.data(), std::min(result.size, line.size())});
}

}  // namespace verbline::log
