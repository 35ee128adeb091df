// The callers' half of Progress: the lock, and when they drive the engine.
#include "device/progress.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/clock.hpp"
#include "base/failure.hpp"
#include "base/thread.hpp"
#include "base/timed_lock.hpp"

namespace verbline {
namespace {

// A caller drives once it has polled this often with no long pause, and until it makes one.
constexpr unsigned polls_to_drive = 8;
// Or has posted this often and done little in between, as one that fills deep queues does.
constexpr unsigned posts_to_drive = 16;
constexpr Duration longest_gap_in_run = 5us;
constexpr unsigned posts_per_look = 8;
// A wake-up takes some 10 us of a core that the program may need for its answer.
constexpr Duration shortest_nap = 20us;
constexpr Duration longest_gap_in_request = 50us;
constexpr Duration longest_answer = 1ms;
constexpr unsigned bursts_to_catch_up = 64;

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
  post_streak_ = 0;
  if (!thread_drives() || (may_sleep() && !completions.empty())) {
    poll_streak_ = 0;
  } else if (++poll_streak_ >= polls_to_drive && now - armed_at_ > longest_pause) {
    take_from_thread(now);
  }
  if ((completions.empty() || poll_is_overdue(now)) && poll_engine(now)) note_work();
  if (!completions.empty()) {
    if (departures_expected_ > 0 && engine_.unfinished_request() == now) finish_answer(now);
    return Purpose::poll_found;
  }
  return caller_spin_.should_yield(now - last_work_) ? Purpose::poll_idle : Purpose::poll_empty;
}

// The completion came with the start of the peer's answer, which the caller will spin for. The
// thread would first have to win a core from it.
void Progress::finish_answer(Instant start) {
  for (Instant now = clock_.now(); engine_.unfinished_request() == start; now = clock_.now()) {
    if (!request_is_arriving(now) || now - start > longest_answer || has_waiting_callers()) break;
    if (poll_engine(now)) note_work();
  }
}

bool Progress::request_is_arriving(Instant now) const {
  return engine_.unfinished_request() != never && now - last_work_ < longest_gap_in_request &&
         now - engine_.last_request() < longest_pause;
}

// A caller that drives but always finds its completions at once, as a datagram sender does, must
// still receive and fire timers for the rest of the process.
bool Progress::poll_is_overdue(Instant now) const {
  return !thread_drives() && now - last_poll_ > longest_pause;
}

bool Progress::poll_engine(Instant now) {
  last_poll_ = now;
  return engine_.poll(now);
}

void Progress::catch_up() {
  // It makes a link that has been polled for a while look at all its sources.
  static_cast<void>(link_.deadline());
  for (unsigned bursts = 0; bursts < bursts_to_catch_up && poll_engine(clock_.now());) ++bursts;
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
  if (purpose == Purpose::poll_idle) {
    const Instant before = clock_now();
    sched_yield();
    caller_spin_.on_yielded(clock_now() - before);
  }
  errno = saved_errno;
}

// True if it has arranged for the thread to send the post, with those that follow.
bool Progress::after_post() {
  const bool streamed = post_streak_ >= posts_to_drive;
  const bool looks_at_clock = ++post_streak_ % posts_per_look == 0;
  if (streamed && !looks_at_clock && !thread_drives() && engine_.posts_can_wait(true)) return false;

  const Instant now = clock_.now();
  const Duration gap = now - last_call_.load(std::memory_order_relaxed);
  const bool brisk = gap <= longest_gap_in_run * (streamed ? posts_per_look : 1);
  note_call(now);
  if (!brisk) post_streak_ = 1;
  const bool streams = post_streak_ >= posts_to_drive;
  if (streams && thread_drives() && may_sleep()) {
    if (!engine_.posts_can_wait(true) && engine_.transmit_batches(now)) note_work();
    // Arming it again would take back a wake-up that the thread has yet to see.
    if (timer_due_ > now) wake_thread_by(now + 2 * shortest_nap, now);
    return true;
  }

  const bool caller_returns = !thread_drives() && brisk && (departures_expected_ == 0 || streams);
  if (caller_returns && engine_.posts_can_wait(streams)) return false;
  if (streams && thread_drives()) take_from_thread(now);
  if (poll_is_overdue(now)) {
    if (poll_engine(now)) note_work();
  } else if (caller_returns ? engine_.transmit_batches(now) : engine_.transmit(now)) {
    note_work();
  }
  return false;
}

// A burst can take longer than the pause after which the thread takes over.
void Progress::note_work() {
  last_work_ = clock_.now();
  last_call_.store(last_work_, std::memory_order_relaxed);
}

void Progress::conclude(Purpose purpose) {
  if (purpose == Purpose::post && after_post()) return;
  if (purpose == Purpose::setup || purpose == Purpose::block) {
    const Instant now = clock_.now();
    if (purpose == Purpose::block) note_call(now);
    if (engine_.transmit(now)) last_work_ = now;
  }
  if (purpose == Purpose::poll_found && departures_expected_ > 0) {
    if (--departures_expected_ == 0) departures_ended_ = engine_.now();
    // If the peer's answer came with the completion, the caller has nothing to spin for.
    const bool answered =
        engine_.last_request() >= last_poll_ && engine_.unfinished_request() == never;
    if (!answered) give_to_thread();
  }
  if (purpose == Purpose::block) {
    armed_at_ = engine_.now();
    give_to_thread();
  }
  if (purpose != Purpose::nothing && thread_drives() && !thread_spins_) {
    wake_thread_by(options_.busy ? engine_.now() : next_look(engine_.now()), engine_.now());
  }
}

void Progress::take_from_thread(Instant now) {
  thread_drives_.store(false, std::memory_order_relaxed);
  drive_start_.store(now, std::memory_order_relaxed);
  thread_spins_ = false;
  armed_at_ = {};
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

}  // namespace verbline
