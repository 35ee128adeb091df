#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/random.hpp"

// What the walk's threads share. None of it calls operator new, which fails at random.
namespace verbline::walk {

inline std::atomic<const char*> broken_rule{nullptr};

inline void require(bool holds, const char* rule) {
  const char* none = nullptr;
  if (!holds) broken_rule.compare_exchange_strong(none, rule);
}

// A place for one object. Many threads may use it at once, but none while it is made or destroyed:
// that is the only order that the walk keeps to.
template <typename T>
class Slot {
 public:
  // Empty if the slot is busy. Never waits, so it cannot deadlock.
  class Hold {
   public:
    Hold() = default;
    Hold(Hold&& other) noexcept
        : slot_(std::exchange(other.slot_, nullptr)), share_(other.share_) {}
    ~Hold() {
      if (slot_ != nullptr) slot_->holders_ -= share_;
    }

    explicit operator bool() const { return slot_ != nullptr; }
    T& operator*() const { return slot_->value_; }
    T* operator->() const { return &slot_->value_; }
    Slot* slot() const { return slot_; }
    auto object() const { return slot_ != nullptr ? slot_->value_.object : nullptr; }

   private:
    friend class Slot;
    Hold(Slot* slot, int share) : slot_(slot), share_(share) {}

    Slot* slot_ = nullptr;
    int share_ = 0;
  };

  // Empty, too, if there is no object.
  Hold use() {
    const bool free = holders_.fetch_add(1) < alone;
    Hold hold(this, 1);
    return free && value_.object != nullptr ? std::move(hold) : Hold();
  }

  Hold own() {
    int nobody = 0;
    return holders_.compare_exchange_strong(nobody, alone) ? Hold(this, alone) : Hold();
  }

 private:
  static constexpr int alone = 1 << 16;

  std::atomic<int> holders_{0};
  T value_{};
};

template <typename T, std::size_t Size>
struct Pool : std::array<Slot<T>, Size> {
  Slot<T>& any(SeededRandom& random) { return (*this)[random.below(Size)]; }
};

template <typename Object>
struct Plain {
  Object* object = nullptr;
};

// Memory that the library is lent, and then must leave alone.
class Buffer {
 public:
  static constexpr std::uint32_t size = 16 * 1024;

  std::uint8_t* lend() {
    check();
    // Freed, and not reused, so that AddressSanitizer sees reads too.
    release();
    return bytes_ = static_cast<std::uint8_t*>(std::calloc(size, 1));
  }
  std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes_); }

  void take_back() {
    std::memset(bytes_, mark, size);
    taken_back_ = true;
  }

  void check() const {
    if (!taken_back_) return;
    require(bytes_[0] == mark && std::memcmp(bytes_, bytes_ + 1, size - 1) == 0,
            "memory is not touched once its region or queue pair is gone");
  }

  void release() {
    std::free(std::exchange(bytes_, nullptr));
    taken_back_ = false;
  }

 private:
  static constexpr std::uint8_t mark = 0x5a;

  std::uint8_t* bytes_ = nullptr;
  bool taken_back_ = false;
};

}  // namespace verbline::walk
