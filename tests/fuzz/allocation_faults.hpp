#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

// Makes operator new fail, in a program that links allocation_faults.cpp.
namespace verbline::test {

class AllocationFaults {
 public:
  // Counting those of exposed threads only: `passing` allocations succeed, then `failing` fail.
  static void plan(std::int64_t passing, std::int64_t failing) {
    failing_ = failing;
    left_ = passing + failing;
  }
  static void cancel() { left_ = 0; }
  static std::uint64_t count() { return count_; }

  static bool strikes() {
    if (!exposed_ || left_.load(std::memory_order_relaxed) <= 0) return false;
    const bool fails =
        left_.fetch_sub(1, std::memory_order_relaxed) <= failing_.load(std::memory_order_relaxed);
    if (fails) count_.fetch_add(1, std::memory_order_relaxed);
    return fails;
  }

  // A thread starts exposed. A test shelters its own code, and exposes the calls that it tests.
  template <bool Exposed>
  class Scope {
   public:
    Scope() = default;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { exposed_ = before_; }

   private:
    bool before_ = std::exchange(exposed_, Exposed);
  };

 private:
  static inline thread_local bool exposed_ = true;
  static inline std::atomic<std::int64_t> left_{0};
  static inline std::atomic<std::int64_t> failing_{0};
  static inline std::atomic<std::uint64_t> count_{0};
};

using Sheltered = AllocationFaults::Scope<false>;

template <typename Call>
decltype(auto) exposed(Call&& call) {
  const AllocationFaults::Scope<true> scope;
  return call();
}

// Shelters a whole test, and leaves no plan behind.
struct FaultyRun : Sheltered {
  ~FaultyRun() { AllocationFaults::cancel(); }
};

}  // namespace verbline::test
