#include "base/timer_queue.hpp"

namespace verbline {

Timer::Timer(TimerQueue& queue) : queue_(queue) {
  if (queue.timer_count_ == queue.heap_.capacity()) queue.heap_.reserve(2 * queue.timer_count_ + 8);
  ++queue.timer_count_;
}

Timer::~Timer() {
  if (due_ != never) queue_.remove(*this);
  --queue_.timer_count_;
}

void Timer::advance_to(Instant deadline) {
  if (due_ == never) {
    position_ = queue_.heap_.size();
    queue_.heap_.push_back(this);
  }
  due_ = deadline;
  queue_.sift_up(*this);
}

bool TimerQueue::fire(Instant now) {
  const bool any = deadline() <= now;
  // Bounded, so that a timer which asks for `now` again cannot hold the engine.
  for (std::size_t left = heap_.size(); left > 0 && deadline() <= now; --left) {
    Timer& timer = *heap_.front();
    remove(timer);
    timer.on_timer(now);
  }
  return any;
}

void TimerQueue::remove(Timer& timer) {
  Timer& last = *heap_.back();
  heap_.pop_back();
  if (&last != &timer) {
    put(last, timer.position_);
    sift_up(last);
    sift_down(last);
  }
  timer.due_ = never;
}

void TimerQueue::put(Timer& timer, std::size_t position) {
  heap_[position] = &timer;
  timer.position_ = position;
}

void TimerQueue::sift_up(Timer& timer) {
  std::size_t position = timer.position_;
  while (position > 0 && timer.due_ < heap_[(position - 1) / 2]->due_) {
    put(*heap_[(position - 1) / 2], position);
    position = (position - 1) / 2;
  }
  put(timer, position);
}

void TimerQueue::sift_down(Timer& timer) {
  std::size_t position = timer.position_;
  for (std::size_t child = 2 * position + 1; child < heap_.size(); child = 2 * position + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1]->due_ < heap_[child]->due_) ++child;
    if (timer.due_ <= heap_[child]->due_) break;
    put(*heap_[child], position);
    position = child;
  }
  put(timer, position);
}

}  // namespace verbline
