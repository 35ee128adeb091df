#include "link/dpdk/module/memif_keeper.hpp"

#include <rte_alarm.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "link/dpdk/module/driver_sockets.hpp"

namespace verbline::dpdk {
namespace {

using Watch = MemifKeeper::Watch;
using Watches = std::vector<std::shared_ptr<Watch>>;

constexpr Duration long_stay = 50ms;
// While another port of the process is still shaking hands, message by message.
constexpr Duration short_stay = 2ms;
// How long the interrupt thread is free between two stays, and while no port is connected.
constexpr std::uint64_t leave_microseconds = 30;
constexpr std::uint64_t idle_microseconds = 4000;
constexpr Duration retry_pause = 20ms;
constexpr Duration longest_leave = 10ms;
constexpr Duration longest_wait = 1s;

struct Registry {
  std::mutex mutex;
  std::condition_variable changed;
  Watches watches;
  bool running = false;
  bool dirty = false;
};

// Never destroyed: the interrupt thread outlives static destructors.
Registry& registry() {
  static auto& instance = *new Registry;
  return instance;
}

template <typename Condition>
void wait_up_to(Duration length, Condition done) {
  const Instant limit = clock_now() + length;
  while (!done() && clock_now() < limit) std::this_thread::sleep_for(500us);
}

void tend(Watch& watch, Instant now) {
  const std::uint16_t id = watch.port->id();
  if (!watch.wanted) {
    if (watch.started) rte_eth_dev_stop(id);
    watch.started = watch.connected = false;
    return;
  }
  const bool up = watch.started && watch.port->has_link();
  watch.connected = up;
  if (up || now < watch.next_attempt) return;
  watch.next_attempt = now + retry_pause;
  // A slow server is waited for: DPDK's would abort on accepting a client that has hung up.
  if (watch.started && (!watch.client || is_connected_to(watch.socket))) return;
  if (watch.started) rte_eth_dev_stop(id);
  watch.started = rte_eth_dev_start(id) == 0;
  watch.tried = true;
}

void stay(const Watches& watches, Duration length) {
  Registry& shared = registry();
  for (const auto& watch : watches) watch->admitted = watch->connected.load();
  {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait_for(lock, length, [&] { return shared.dirty; });
  }
  // The rings of a peer that has just exited still hold its last acknowledgements.
  for (const auto& watch : watches) {
    watch->drained = false;
    wait_up_to(length, [&] { return watch->drained || !watch->admitted || !watch->wanted; });
  }
  for (const auto& watch : watches) watch->admitted = false;
  for (const auto& watch : watches) {
    while (watch->bursting) std::this_thread::sleep_for(10us);
  }
}

// Runs on the interrupt thread.
void take_turn(void* /*unused*/) {
  Registry& shared = registry();
  std::unique_lock lock(shared.mutex);
  const Watches watches = shared.watches;
  shared.dirty = false;
  lock.unlock();

  for (const auto& watch : watches) tend(*watch, clock_now());
  const auto connected =
      std::ranges::count_if(watches, [](const auto& watch) { return watch->connected.load(); });
  if (connected > 0) stay(watches, connected == std::ssize(watches) ? long_stay : short_stay);

  lock.lock();
  std::erase_if(shared.watches,
                [](const auto& watch) { return !watch->wanted && !watch->started; });
  const std::uint64_t pause = connected > 0 ? leave_microseconds : idle_microseconds;
  shared.running = !shared.watches.empty() && rte_eal_alarm_set(pause, take_turn, nullptr) == 0;
}

}  // namespace

MemifKeeper::MemifKeeper(const Ethdev& port, const PortPlan& plan)
    : watch_(new Watch{&port, plan.memif_client, plan.memif_socket}) {
  Registry& shared = registry();
  {
    const std::lock_guard lock(shared.mutex);
    if (!shared.running && rte_eal_alarm_set(1, take_turn, nullptr) != 0) {
      throw Failure(ENOMEM, "DPDK cannot set an alarm; free some memory");
    }
    shared.running = shared.dirty = true;
    shared.watches.push_back(watch_);
  }
  shared.changed.notify_one();
  wait_up_to(longest_wait, [&] {
    return watch_->tried && (!watch_->client || !watch_->started || watch_->admitted);
  });
}

bool MemifKeeper::enter_patiently() {
  if (enter()) return true;
  for (const Instant limit = clock_now() + longest_leave; connected() && clock_now() < limit;) {
    std::this_thread::yield();
    if (enter()) return true;
  }
  return false;
}

MemifKeeper::~MemifKeeper() {
  Registry& shared = registry();
  {
    const std::lock_guard lock(shared.mutex);
    watch_->wanted = false;
    shared.dirty = true;
  }
  shared.changed.notify_one();
  wait_up_to(longest_wait, [&] { return !watch_->started; });
}

}  // namespace verbline::dpdk
