#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/random.hpp"
#include "cm/manager.hpp"
#include "device/address_table.hpp"
#include "device/progress.hpp"
#include "device/settings.hpp"
#include "device/setup_failure.hpp"
#include "engine/engine.hpp"
#include "queue/observer.hpp"

namespace verbline {

// The process's one soft device: a link, an engine on it, and the thread that drives them. Once
// started it lives until the process ends, so pointers to it stay valid.
class Device {
 public:
  // Starts it on first use. Throws SetupFailure, and tries anew when called again.
  static Device& acquire();
  // The GIDs that it has, or would have if started. Throws Failure.
  static std::vector<LocalAddress> planned_addresses();
  // Says goodbye to the peers and ends the thread. Runs by itself at a normal exit.
  static void shut_down();

  // True in a forked child for its parent's device, which is inert there. acquire() then starts
  // another.
  bool inherited() const { return inherited_; }
  // Throws Failure if it is inherited, as do the calls from here to listen_everywhere().
  void check_own() const;

  // The engine, locked for as long as the result lives: `device.lock()->memory()`.
  Progress::Lock lock();
  AddressTable& addresses();
  bool port_active();
  // Makes the link use an address. Throws SetupFailure.
  void listen(const Address& local);
  // The same for every GID that allows it, now and later, since a datagram may come to any.
  void listen_everywhere();

  const Settings& settings() const { return settings_; }
  const std::string& link_name() const { return link_name_; }
  // For the data path, which checks inherited() itself and throws nothing.
  Progress& progress() { return progress_; }

  // The rest is for holders of the lock.
  Engine& locked_engine() { return engine_; }
  cm::Manager& connections() { return connections_; }
  // The observer hears of the port's state and of changes to the GIDs.
  void subscribe(Observer& observer) { observers_.push_back(&observer); }
  void unsubscribe(Observer& observer) { std::erase(observers_, &observer); }

 private:
  explicit Device(Settings settings);

  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  void follow_host();
  std::string report();

  Settings settings_;
  std::unique_ptr<Link> link_;
  const std::string link_name_{link_->properties().name};
  AddressTable addresses_;
  SystemEntropy entropy_;
  Engine engine_;
  cm::Manager connections_;
  bool inherited_ = false;

  std::vector<Observer*> observers_;
  std::atomic<bool> listens_everywhere_{false};
  std::uint64_t announced_gids_;
  bool announced_active_;
  Descriptor statistics_socket_;

  // Last, since its thread uses all of the above.
  Progress progress_;
};

}  // namespace verbline
