#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "base/descriptor.hpp"
#include "base/time.hpp"
#include "device/quick_clock.hpp"
#include "device/spinning.hpp"
#include "engine/engine.hpp"
#include "link/link.hpp"

namespace verbline {

// The engine's lock, and the decision of who drives it. A program that keeps polling does so
// itself, and the thread only looks in now and then; otherwise the thread sleeps on the link.
// Waking a thread for each packet costs more than the packet, so the hand-over decides latency.
class Progress {
 public:
  // What the holder of the lock has done.
  enum class Purpose { setup, nothing, post, block, poll_found, poll_empty, poll_idle };

  struct Options {
    // The thread never sleeps while it drives.
    bool busy = false;
    // The one core that the thread runs on.
    std::optional<unsigned> core;
    // The thread calls it, without the lock, about twice a second.
    std::function<void()> housekeeping;
  };

  // The engine, locked. When it ends, whatever the holder has caused is sent.
  class Lock {
   public:
    explicit Lock(Progress& progress) : progress_(progress) { progress.acquire(); }
    // `home` may change to another engine, but only under the lock of the one that it names.
    explicit Lock(const std::atomic<Progress*>& home) : progress_(acquire(home)) {}
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { progress_.finish(purpose_); }

    Engine& operator*() const { return progress_.engine_; }
    Engine* operator->() const { return &progress_.engine_; }

    // A holder that calls none of these is doing set-up.
    // It polls `completions`: runs the engine if that is empty. Call before reading the queue.
    void poll(const CompletionQueue& completions) { purpose_ = progress_.poll(completions); }
    // After poll(): the caller gives up its core as the lock ends. The next poll will not.
    bool will_yield() const { return purpose_ == Purpose::poll_idle; }
    // It has posted sends, which may wait for company behind others in flight.
    void posted_sends() { purpose_ = Purpose::post; }
    // It has caused nothing to send, as when posting receives to a working queue pair.
    void caused_nothing() { purpose_ = Purpose::nothing; }
    // It is about to sleep on an event, so the thread must take over at once.
    void will_block() { purpose_ = Purpose::block; }

   private:
    Progress& progress_;
    Purpose purpose_ = Purpose::setup;
  };

  // Starts the thread. Throws Failure.
  Progress(Engine& engine, Link& link, Options options);
  ~Progress() { stop(); }

  // Sends the acknowledgements owed and ends the thread. Callers can still drive the engine.
  void stop();

  bool thread_drives() const { return thread_drives_.load(std::memory_order_relaxed); }

  // The child must never use or destroy this object afterwards.
  void after_fork_in_child();

  // Returns once whoever holds the lock now has let go of it, or after `patience`.
  void wait_for_holder(Duration patience);

  // For locking several engines at once, whichever locks they share.
  void hold_own_mutex() { own_mutex_.lock_as_caller(); }
  void release_own_mutex() { own_mutex_.unlock(); }
  // Sends what the holder has caused, and wakes the thread if need be.
  void conclude(Purpose purpose);
  // For the holder: runs the engine until it has read what was waiting in the link.
  void catch_up();
  // Both engines must be locked.
  void use_lock_of(const Progress& other) { mutex_ = other.mutex_.load(); }
  bool shares_lock_with(const Progress& other) const { return mutex_ == other.mutex_; }

 private:
  // A caller that makes a longer one no longer drives.
  static constexpr Duration longest_pause = 200us;
  static constexpr int tick_ms = 1;
  static constexpr Duration tick = std::chrono::milliseconds(tick_ms);

  struct Mutex : std::mutex {
    void lock_as_caller();

    std::atomic<int> waiting_callers{0};
  };

  static Progress& acquire(const std::atomic<Progress*>& home);
  void acquire();
  void release() { mutex_.load(std::memory_order_relaxed)->unlock(); }
  Purpose poll(const CompletionQueue& completions);
  void finish_answer(Instant start);
  bool request_is_arriving(Instant now) const;
  bool has_waiting_callers() const {
    return mutex_.load()->waiting_callers.load(std::memory_order_relaxed) > 0;
  }
  void finish(Purpose purpose);
  bool after_post();
  // The program has armed a queue, and has not been seen to spin on an empty one since. It may fall
  // asleep after any call, however many it has made in a row.
  bool may_sleep() const { return armed_at_ != Instant{}; }
  void note_work();
  bool poll_is_overdue(Instant now) const;
  bool poll_engine(Instant now);
  void note_call(Instant now);
  void take_from_thread(Instant now);
  void give_to_thread();
  void wake_thread_by(Instant deadline, Instant now);

  void run();
  int work();
  int work_locked();
  bool caller_is_driving(Instant now) const;
  int standby_ms(Instant now) const;
  void on_caller_left(Instant now);
  Instant next_look(Instant now) const;
  void wait(int timeout_ms);

  Engine& engine_;
  Link& link_;
  Options options_;
  Descriptor epoll_;
  Descriptor timer_;

  Mutex own_mutex_;
  std::atomic<Mutex*> mutex_{&own_mutex_};
  std::atomic<bool> stopping_{false};
  // Written under the lock, and read without it by the thread.
  std::atomic<bool> thread_drives_{true};
  std::atomic<Instant> last_call_{};
  std::atomic<Instant> drive_start_{};

  QuickClock clock_;
  Instant timer_due_ = never;
  Instant last_poll_;
  Instant last_work_;
  bool thread_ticks_ = false;
  // It will run the engine again without being woken.
  bool thread_spins_ = false;
  Instant armed_at_;
  unsigned poll_streak_ = 0;
  unsigned post_streak_ = 0;
  CallerSpin caller_spin_;
  ThreadSpin thread_spin_;
  // For this many more completions, the caller is expected to stop polling after each.
  unsigned departures_expected_ = 0;
  unsigned departure_term_ = 0;
  Instant departures_ended_;

  std::thread thread_;
};

}  // namespace verbline
