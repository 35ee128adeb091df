// The thread's half of Progress.
#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "device/progress.hpp"

namespace verbline {
namespace {

constexpr int longest_tick_ms = 4;
// A program that has called nothing for this long is not competing for the core.
constexpr Duration dormancy = 10ms;
constexpr unsigned shortest_departure_term = 64;
constexpr unsigned longest_departure_term = 16384;
constexpr Duration housekeeping_interval = 500ms;
constexpr int housekeeping_ms = 500;
constexpr int no_wait = 0;

// Since Linux 6.12 a short slice lets the thread pre-empt a program that spins on memory.
void ask_for_short_slices() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  attributes.runtime_ns = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void pin(unsigned core) {
  cpu_set_t cores{};
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) == 0) return;
  log::error("cannot pin an engine's thread to core {}; give --pin cores that this process may use",
             core);
}

}  // namespace

void Progress::run() {
  ask_for_short_slices();
  if (options_.core) pin(*options_.core);
  Instant next_housekeeping = clock_now() + housekeeping_interval;
  while (!stopping_) {
    const Instant now = clock_now();
    if (now >= next_housekeeping) {
      next_housekeeping = now + housekeeping_interval;
      if (options_.housekeeping) options_.housekeeping();
    }
    // Taking the lock to find this out would stall a caller on the same core.
    const int timeout_ms = caller_is_driving(now) ? standby_ms(now) : work();
    if (timeout_ms != no_wait) {
      wait(timeout_ms);
    } else if (has_waiting_callers()) {
      // The mutex is not fair, and would come straight back to us.
      sched_yield();
    }
  }
}

bool Progress::caller_is_driving(Instant now) const {
  return !thread_drives() && now - last_call_.load(std::memory_order_relaxed) <= longest_pause;
}

// Each look costs a busy core some 20 us, so they grow rarer while the caller keeps driving. Should
// it then leave, the delay is a small share of the time that it drove.
int Progress::standby_ms(Instant now) const {
  const auto long_drives = (now - drive_start_.load(std::memory_order_relaxed)) / (50 * tick);
  return static_cast<int>(std::clamp<std::int64_t>(long_drives, tick_ms, longest_tick_ms));
}

// Runs the engine once, and returns how long to sleep afterwards.
int Progress::work() {
  acquire();
  const int timeout_ms = work_locked();
  thread_spins_ = timeout_ms == no_wait;
  release();
  return timeout_ms;
}

int Progress::work_locked() {
  const Instant now = clock_.now();
  if (caller_is_driving(now)) return tick_ms;
  const bool abandoned = !thread_drives();
  if (abandoned) give_to_thread();

  const bool worked = poll_engine(now);
  if (worked) last_work_ = now;
  if (worked && abandoned) on_caller_left(now);
  // A program that calls once for each message that it spins for is not making a run of calls.
  if (departures_expected_ > 0 && engine_.last_request() == now) poll_streak_ = post_streak_ = 0;
  const bool dormant = now - last_call_.load(std::memory_order_relaxed) > dormancy;
  if (options_.busy || request_is_arriving(now)) return no_wait;
  if (dormant && thread_spin_.goes_on(worked, now - last_work_)) return no_wait;

  const Instant look = next_look(now);
  if (look <= now || (worked && link_.descriptor() < 0)) return no_wait;
  wake_thread_by(look, now);
  thread_ticks_ = !dormant;
  return dormant ? housekeeping_ms : tick_ms;
}

// Work was left waiting, so hand over after each completion for a while. There is no telling from
// then on whether it is still needed, except by stopping; if that fails at once, go on for longer.
void Progress::on_caller_left(Instant now) {
  const bool relapsed = now - departures_ended_ < 4 * tick;
  departure_term_ =
      relapsed ? std::min(2 * departure_term_, longest_departure_term) : shortest_departure_term;
  departures_expected_ = departure_term_;
}

void Progress::wait(int timeout_ms) {
  epoll_event event{};
  if (epoll_wait(epoll_.get(), &event, 1, timeout_ms) < 0 && errno != EINTR) {
    // The program has closed our descriptor: keep going, without spinning.
    std::this_thread::sleep_for(tick);
  }
}

}  // namespace verbline
