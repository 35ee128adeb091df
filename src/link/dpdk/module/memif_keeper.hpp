#pragma once

#include <atomic>
#include <memory>

#include "base/time.hpp"
#include "link/dpdk/module/ethdev.hpp"

namespace verbline::dpdk {

// Keeps a memif port connected, and safe to poll.
//
// When its peer leaves, the driver unmaps the rings from the EAL's interrupt thread, with no regard
// for a burst under way. So bursts are allowed only while that thread is parked in a callback of
// ours, which lets it go for a moment twenty times a second. The same callback starts a client's
// port again, since the driver connects only once and only to a server that is already there.
class MemifKeeper {
 public:
  // Waits a moment for a client whose server is there. Throws Failure.
  MemifKeeper(const Ethdev& port, const PortPlan& plan);
  MemifKeeper(const MemifKeeper&) = delete;
  MemifKeeper& operator=(const MemifKeeper&) = delete;
  // Stops the port.
  ~MemifKeeper();

  bool connected() const { return watch_->connected; }

  // A burst may run between a successful enter() and leave().
  bool enter() {
    watch_->bursting.store(true);
    if (watch_->admitted.load()) return true;
    leave();
    return false;
  }
  void leave() { watch_->bursting.store(false, std::memory_order_release); }

  // As enter(), but sits out the interrupt thread's short leave: the caller may exit next, and what
  // it has sent must not be left waiting.
  bool enter_patiently();
  // Call it after a receive burst that found nothing.
  void note_drained() { watch_->drained.store(true, std::memory_order_relaxed); }

  // Shared with the interrupt thread.
  struct Watch {
    const Ethdev* port;
    bool client;
    std::string socket;
    std::atomic<bool> wanted{true};
    std::atomic<bool> started{false};
    std::atomic<bool> tried{false};
    std::atomic<bool> connected{false};
    std::atomic<bool> admitted{false};
    std::atomic<bool> bursting{false};
    std::atomic<bool> drained{false};
    Instant next_attempt{};
  };

 private:
  std::shared_ptr<Watch> watch_;
};

}  // namespace verbline::dpdk
