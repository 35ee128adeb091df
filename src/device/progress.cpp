#include "device/progress.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/thread.hpp"
#include "base/timed_lock.hpp"
#include "handler/handler.hpp"

namespace verbline {
namespace {

// A caller drives once it has polled this often with no longer pause, and until it makes one.
constexpr unsigned polls_to_drive = 8;
// Or has posted this often, as one that fills deep queues does.
constexpr unsigned posts_to_drive = 16;
constexpr Duration longest_pause = 200us;
constexpr int tick_ms = 1;
constexpr int longest_tick_ms = 4;
constexpr Duration tick = std::chrono::milliseconds(tick_ms);
// A program that has called nothing for this long is not competing for the core.
constexpr Duration dormancy = 10ms;
constexpr Duration spin_after_work = 100us;
// A wake-up takes some 10 us of a core that the program may need for its answer.
constexpr Duration shortest_nap = 20us;
// Past this much fruitless polling, the caller offers its core to whoever it is waiting for.
constexpr Duration patience_before_yield = 30us;
constexpr unsigned polls_per_yield = 8;
constexpr unsigned shortest_departure_term = 64;
constexpr unsigned longest_departure_term = 16384;
constexpr Duration housekeeping_interval = 500ms;
constexpr int housekeeping_ms = 500;
constexpr int no_wait = 0;

Descriptor checked(int fd, const char* what) {
  if (fd < 0) {
    throw Failure(errno, "cannot create {}: {}; raise the limit on open files (ulimit -n)", what,
                  std::strerror(errno));
  }
  return Descriptor(fd);
}

void watch(const Descriptor& epoll, int operation, int fd, std::uint32_t events) {
  epoll_event event{.events = events};
  epoll_ctl(epoll.get(), operation, fd, &event);
}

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

Progress::Progress(Engine& engine, Link& link, Options options)
    : engine_(engine),
      link_(link),
      options_(std::move(options)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "an epoll descriptor")),
      timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "a timer")) {
  watch(epoll_, EPOLL_CTL_ADD, timer_.get(), EPOLLIN | EPOLLET);
  if (link.descriptor() >= 0) watch(epoll_, EPOLL_CTL_ADD, link.descriptor(), EPOLLIN);
  try {
    thread_ = start_thread("verbline", [this] { run(); });
  } catch (const std::system_error& error) {
    throw Failure(error.code().value(),
                  "cannot start the progress thread: {}; raise the limit on processes (ulimit -u)",
                  error.what());
  }
}

void Progress::stop() {
  if (stopping_.exchange(true)) return;
  {
    const Lock lock(*this);
    lock->transmit(clock_.now());
    lock->release_acks();
    timer_due_ = never;
    wake_thread_by(clock_now(), clock_now());
  }
  thread_.join();
}

void Progress::after_fork_in_child() {
  epoll_.reset();
  timer_.reset();
}

void Progress::Mutex::lock_as_caller() {
  if (try_lock()) return;
  if (Handler::runs_on_this_thread()) {
    log::error("a region's handler called a verb, which hangs; leave that to the program's thread");
  }
  ++waiting_callers;
  lock();
  --waiting_callers;
}

void Progress::wait_for_holder(Duration patience) {
  for (Mutex* passed = nullptr; passed != mutex_.load();) {
    passed = mutex_.load();
    ++passed->waiting_callers;
    if (lock_within(*passed, patience)) passed->unlock();
    --passed->waiting_callers;
  }
}

void Progress::acquire() {
  for (;;) {
    Mutex* const mutex = mutex_.load(std::memory_order_relaxed);
    mutex->lock_as_caller();
    if (mutex == mutex_.load(std::memory_order_relaxed)) return;
    mutex->unlock();
  }
}

Progress& Progress::acquire(const std::atomic<Progress*>& home) {
  for (;;) {
    Progress* const progress = home.load(std::memory_order_relaxed);
    progress->acquire();
    if (progress == home.load(std::memory_order_relaxed)) return *progress;
    progress->release();
  }
}

Progress::Purpose Progress::poll(const CompletionQueue& completions) {
  const Instant now = clock_.now();
  note_call(now);
  if (!thread_drives_.load(std::memory_order_relaxed)) {
    poll_streak_ = 0;
  } else if (++poll_streak_ >= polls_to_drive) {
    take_from_thread(now);
  }
  if ((completions.empty() || poll_is_overdue(now)) && poll_engine(now)) note_work();
  if (!completions.empty()) return Purpose::poll_found;
  const bool idle =
      now - last_work_ > patience_before_yield && ++idle_polls_ % polls_per_yield == 0;
  return idle ? Purpose::poll_idle : Purpose::poll_empty;
}

// A caller that drives but always finds its completions at once, as a datagram sender does, must
// still receive and fire timers for the rest of the process.
bool Progress::poll_is_overdue(Instant now) const {
  return !thread_drives_.load(std::memory_order_relaxed) && now - last_poll_ > longest_pause;
}

bool Progress::poll_engine(Instant now) {
  last_poll_ = now;
  return engine_.poll(now);
}

void Progress::note_call(Instant now) {
  if (now - last_call_.load(std::memory_order_relaxed) > longest_pause) {
    poll_streak_ = post_streak_ = 0;
  }
  last_call_.store(now, std::memory_order_relaxed);
}

void Progress::finish(Purpose purpose) {
  const int saved_errno = errno;
  // A caller that connects thousands of queue pairs keeps the thread from the lock, and the peer's
  // offers would overflow the link.
  if (purpose == Purpose::setup) {
    const Instant now = clock_.now();
    if (now - last_poll_ > longest_pause) poll_engine(now);
  }
  conclude(purpose);
  release();
  if (purpose == Purpose::poll_idle) sched_yield();
  errno = saved_errno;
}

void Progress::after_post() {
  const bool caller_drives = !thread_drives_.load(std::memory_order_relaxed);
  post_streak_ = std::min(post_streak_ + 1, posts_to_drive);
  const bool streams = post_streak_ == posts_to_drive;
  const bool caller_returns = caller_drives && (departures_expected_ == 0 || streams);
  if (caller_returns && engine_.posts_can_wait()) return;
  const Instant now = clock_.now();
  note_call(now);
  if (!caller_drives && post_streak_ == posts_to_drive) take_from_thread(now);
  if (poll_is_overdue(now)) {
    if (poll_engine(now)) note_work();
  } else if (caller_returns ? engine_.transmit_batches(now) : engine_.transmit(now)) {
    note_work();
  }
}

// A burst can take longer than the pause after which the thread takes over.
void Progress::note_work() {
  last_work_ = clock_.now();
  last_call_.store(last_work_, std::memory_order_relaxed);
}

void Progress::conclude(Purpose purpose) {
  if (purpose == Purpose::post) after_post();
  if (purpose == Purpose::setup || purpose == Purpose::block) {
    const Instant now = clock_.now();
    if (purpose == Purpose::block) note_call(now);
    if (engine_.transmit(now)) last_work_ = now;
  }
  if (purpose == Purpose::poll_found && departures_expected_ > 0) {
    if (--departures_expected_ == 0) departures_ended_ = engine_.now();
    // If the peer's answer came with the completion, the caller has nothing to spin for.
    if (engine_.last_request() < last_poll_) give_to_thread();
  }
  if (purpose == Purpose::block) give_to_thread();
  if (purpose != Purpose::nothing && thread_drives_.load(std::memory_order_relaxed) &&
      !thread_spins_) {
    wake_thread_by(options_.busy ? engine_.now() : next_look(engine_.now()), engine_.now());
  }
}

void Progress::take_from_thread(Instant now) {
  thread_drives_.store(false, std::memory_order_relaxed);
  drive_start_.store(now, std::memory_order_relaxed);
  thread_spins_ = false;
  if (link_.descriptor() >= 0) watch(epoll_, EPOLL_CTL_MOD, link_.descriptor(), 0);
  if (!thread_ticks_) wake_thread_by(now + tick, now);
}

void Progress::give_to_thread() {
  poll_streak_ = post_streak_ = 0;
  if (thread_drives_.exchange(true, std::memory_order_relaxed)) return;
  if (link_.descriptor() >= 0) watch(epoll_, EPOLL_CTL_MOD, link_.descriptor(), EPOLLIN);
}

void Progress::wake_thread_by(Instant deadline, Instant now) {
  if (timer_due_ <= now) timer_due_ = never;
  if (deadline >= timer_due_) return;
  timer_due_ = deadline;
  // Zero would disarm it.
  const auto due = std::max(deadline.time_since_epoch(), Duration{1});
  const itimerspec setting{.it_value = {.tv_sec = due / 1s, .tv_nsec = (due % 1s).count()}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

// A link with no descriptor is looked at less often the longer it has been quiet.
Instant Progress::next_look(Instant now) const {
  const Instant deadline = engine_.deadline();
  if (link_.descriptor() >= 0) return deadline;
  return std::min(deadline, now + std::clamp((now - last_work_) / 8, shortest_nap, tick));
}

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
    } else if (mutex_.load()->waiting_callers.load(std::memory_order_relaxed) > 0) {
      // The mutex is not fair, and would come straight back to us.
      sched_yield();
    }
  }
}

bool Progress::caller_is_driving(Instant now) const {
  return !thread_drives_.load(std::memory_order_relaxed) &&
         now - last_call_.load(std::memory_order_relaxed) <= longest_pause;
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
  const bool abandoned = !thread_drives_.load(std::memory_order_relaxed);
  if (abandoned) give_to_thread();

  const bool worked = poll_engine(now);
  if (worked) last_work_ = now;
  if (worked && abandoned) on_caller_left(now);
  const bool dormant = now - last_call_.load(std::memory_order_relaxed) > dormancy;
  if (options_.busy) return no_wait;
  if (dormant && (worked || now - last_work_ < spin_after_work)) return no_wait;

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
