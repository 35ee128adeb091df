#pragma once

#include <memory>

#include "device/address_table.hpp"
#include "device/progress.hpp"
#include "device/settings.hpp"
#include "device/setup_failure.hpp"

namespace verbline {

// The process's one soft device: a link, an engine on it, and the thread that drives them. Once
// started it lives until the process ends, so pointers to it stay valid.
class Device {
 public:
  // Starts it on first use. Throws SetupFailure, and tries anew when called again.
  static Device& acquire();

  const Settings& settings() const;
  AddressTable& addresses();

  // The engine, locked for as long as the result lives: `device.lock()->create_qp(...)`.
  // Throws Failure if the device is inherited.
  Progress::Lock lock();

  // True in a forked child for its parent's device, which is inert there. acquire() then starts
  // another.
  bool inherited() const;
};

}  // namespace verbline
