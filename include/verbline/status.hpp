// How failures are reported: Error by set-up, and Status by the data path.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#define VERBLINE_API [[gnu::visibility("default")]]

namespace verbline {
inline namespace v1 {

// The one exception type. what() is a single line, "cause; remedy".
class VERBLINE_API Error : public std::runtime_error {
 public:
  Error(std::errc code, std::string_view cause, std::string_view remedy);

  std::error_code code() const noexcept { return std::make_error_code(code_); }
  std::string_view cause() const noexcept { return {what(), cause_size_}; }
  std::string_view remedy() const noexcept;

 private:
  std::errc code_;
  std::size_t cause_size_;
};

class VERBLINE_API [[nodiscard]] Status {
 public:
  enum Code : int {
    success,
    timed_out,
    // A post was refused. The queue pair is as it was.
    queue_full,
    not_connected,
    out_of_range,
    too_long,
    too_many_spans,
    not_permitted,
    misaligned,
    unsupported,
    // The peer takes no deadline writes. A completion may say so too.
    not_agreed,
    // Work failed, and so has its queue pair.
    flushed,
    local_length,
    local_access,
    remote_access,
    remote_refused,
    unreachable,
    device_failure,
  };

  constexpr Status(Code code = success) noexcept : code_(code) {}

  constexpr Code code() const noexcept { return code_; }
  constexpr bool ok() const noexcept { return code_ == success; }
  friend constexpr bool operator==(Status left, Code right) noexcept { return left.code_ == right; }

  // Static text, "cause; remedy".
  const char* message() const noexcept;

  // For callers that prefer an Error.
  void or_throw() const {
    if (!ok()) throw_error();
  }

 private:
  [[noreturn]] void throw_error() const;

  Code code_;
};

// The outcome of posting a batch. The first `count` entries were posted, whatever the status.
struct [[nodiscard]] Posted : Status {
  std::size_t count = 0;
};

}  // namespace v1
}  // namespace verbline
