#pragma once

#include <verbline/verblinedv.h>

#include <cstdint>
#include <mutex>

namespace verbline {

// A program's function on a region. Several engines may reach one region, so it has its own lock.
class Handler {
 public:
  // Throws Failure if the description is not valid. Otherwise it owns the context from here on.
  explicit Handler(const verblinedv_handler& description);
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  ~Handler();

  const verblinedv_handler& description() const { return description_; }
  // Unlike its address, this is never another handler's.
  std::uint64_t serial() const { return serial_; }
  // The context stays its giver's, as it must when attaching fails.
  void disown() { description_.release = nullptr; }

  static bool runs_on_this_thread();
  // Calls the function. Incoming data that it lets proceed is stored before any other call.
  verblinedv_outcome run(const verblinedv_access& access);

 private:
  verblinedv_handler description_;
  std::uint64_t serial_;
  std::mutex mutex_;
};

}  // namespace verbline
