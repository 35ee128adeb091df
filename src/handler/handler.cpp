#include "handler/handler.hpp"

#include <pthread.h>

#include <cerrno>

#include "base/failure.hpp"
#include "memory/scatter_gather.hpp"

namespace verbline {
namespace {

constinit thread_local bool running = false;

verblinedv_handler checked(const verblinedv_handler& description) {
  constexpr unsigned known = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  if (description.run == nullptr) throw Failure(EINVAL, "the handler has no function; give one");
  if (description.operations == 0 || (description.operations & ~known) != 0) {
    throw Failure(EINVAL, "the handler's operations are {:#x}; give remote write, read or both",
                  description.operations);
  }
  if (description.delivery > VERBLINEDV_DELIVER_NOTHING) {
    throw Failure(EINVAL, "delivery {} is not known; use a VERBLINEDV_DELIVER_* value",
                  description.delivery);
  }
  return description;
}

}  // namespace

Handler::Handler(const verblinedv_handler& description)
    : description_(checked(description)), serial_(++made_) {}

Handler::~Handler() {
  if (description_.release != nullptr) description_.release(description_.context);
}

bool Handler::is_running() { return running; }

verblinedv_outcome Handler::run(const verblinedv_access& access) {
  const std::lock_guard lock(mutex_);
  // This may be a thread of the program's, and the engine cannot be left in mid-packet.
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  running = true;
  const int outcome = description_.run(&access, description_.context);
  running = false;
  pthread_setcancelstate(cancel_state, nullptr);
  const bool has_data = access.incoming != nullptr || access.reply != nullptr;
  if (outcome == VERBLINEDV_HANDLED && has_data) return VERBLINEDV_HANDLED;
  if (outcome != VERBLINEDV_PROCEED) return VERBLINEDV_REFUSE;
  if (access.incoming != nullptr) {
    place(static_cast<std::uint8_t*>(access.memory),
          {static_cast<const std::uint8_t*>(access.incoming), access.length});
  }
  return VERBLINEDV_PROCEED;
}

}  // namespace verbline
