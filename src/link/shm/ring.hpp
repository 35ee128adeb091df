#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"

// A queue of records in shared memory, from one writer to one reader. The reader watches the slot
// that the next record will fill, and a small record lies in that slot, so it costs one cache miss.
// Each end checks what it reads: nothing that the other end writes takes it out of bounds.
namespace verbline::shm {

inline constexpr std::size_t cache_line = 64;

// Starts as zeros.
struct Ring {
  static constexpr std::uint32_t slot_count = 2048;
  static constexpr std::uint32_t data_size = 1 << 20;
  static constexpr unsigned size_bits = 17;
  static constexpr std::uint32_t max_record_size = (1 << size_bits) - 1;

  struct alignas(cache_line) Slot {
    // Stored last: the lap, the note's top byte, and the size.
    std::atomic<std::uint32_t> stamp;
    std::atomic<std::uint32_t> note;
    // The record, or else its offset in `data`.
    std::array<std::uint8_t, cache_line - 8> bytes;
  };

  // Never that of the slot's previous record, nor zero in the first lap.
  static constexpr std::uint32_t lap_of(std::uint32_t position) {
    return (position / slot_count + 1) & 0x7f;
  }

  // Apart by two lines, since processors fetch them in pairs.
  alignas(2 * cache_line) std::atomic<std::uint32_t> released;
  // The reader sets it before it sleeps. The writer that clears it must wake the reader.
  alignas(2 * cache_line) std::atomic<std::uint32_t> sleeping;
  // Set by the reader once it has the ring.
  std::atomic<std::uint32_t> attached;
  alignas(2 * cache_line) std::array<Slot, slot_count> slots;
  std::array<std::uint8_t, data_size> data;
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring) {}

  // Where a record goes, or null if the ring is full. Its byte `aligned` starts a cache line.
  std::uint8_t* append(std::size_t size, std::size_t aligned = 0) {
    if (size > Ring::max_record_size) return nullptr;
    if (!fits(size)) refresh();
    if (!fits(size)) return nullptr;
    size_ = static_cast<std::uint32_t>(size);
    data_starts_[position_ % Ring::slot_count] = data_end_;
    if (size <= sizeof slot().bytes) return slot().bytes.data();
    const auto skip = static_cast<std::uint32_t>(-aligned % cache_line);
    const auto span =
        static_cast<std::uint32_t>((skip + size + cache_line - 1) / cache_line * cache_line);
    const std::uint32_t left = Ring::data_size - data_end_ % Ring::data_size;
    if (span > left) data_end_ += left;
    offset_ = data_end_ % Ring::data_size + skip;
    data_end_ += span;
    return &ring_.data[offset_];
  }

  // Shows the reader the record just appended, with a note of 40 bits.
  void commit(std::uint64_t note = 0) {
    Slot& filled = slot();
    if (size_ > sizeof filled.bytes) std::memcpy(filled.bytes.data(), &offset_, sizeof offset_);
    filled.note.store(static_cast<std::uint32_t>(note), std::memory_order_relaxed);
    const auto top = Ring::lap_of(position_++) << 8 | static_cast<std::uint8_t>(note >> 32);
    filled.stamp.store(top << Ring::size_bits | size_, std::memory_order_release);
  }

  // Ask after the last commit of a burst.
  [[nodiscard]] bool must_wake() const {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return ring_.sleeping.load(std::memory_order_relaxed) != 0 && ring_.sleeping.exchange(0) != 0;
  }

  // Looks at how far the reader is, which the next two do not. True if it has moved.
  bool refresh() {
    const std::uint32_t released = ring_.released.load(std::memory_order_acquire);
    if (released == released_ || released - released_ > position_ - released_) return false;
    released_ = released;
    return true;
  }
  std::uint32_t free_slots() const { return Ring::slot_count - (position_ - released_); }
  std::uint32_t free_bytes() const {
    if (released_ == position_) return Ring::data_size;
    return Ring::data_size - (data_end_ - data_starts_[released_ % Ring::slot_count]);
  }
  bool attached() const { return ring_.attached.load(std::memory_order_relaxed) != 0; }

 private:
  using Slot = Ring::Slot;

  Slot& slot() const { return ring_.slots[position_ % Ring::slot_count]; }
  // A record that would run past the end skips to the start, which may waste its size again.
  bool fits(std::size_t size) const {
    return free_slots() > 0 &&
           (size <= sizeof(Slot::bytes) || free_bytes() >= 2 * (size + 2 * cache_line));
  }

  Ring& ring_;
  // These count slots or bytes, and wrap.
  std::uint32_t position_ = 0;
  std::uint32_t released_ = 0;
  std::uint32_t data_end_ = 0;
  // Of the record being filled.
  std::uint32_t size_ = 0;
  std::uint32_t offset_ = 0;
  std::array<std::uint32_t, Ring::slot_count> data_starts_;
};

class RingReader {
 public:
  explicit RingReader(Ring& ring) : ring_(ring) { ring.attached = 1; }

  bool empty() const { return !is_next(slot().stamp.load(std::memory_order_acquire)); }

  // Takes the next record, valid until release(). One that is out of bounds comes as no bytes.
  [[nodiscard]] bool next(Bytes& record, std::uint64_t& note) {
    const Ring::Slot& filled = slot();
    const std::uint32_t stamp = filled.stamp.load(std::memory_order_acquire);
    if (!is_next(stamp)) return false;
    ++position_;
    note = std::uint64_t{stamp >> Ring::size_bits & 0xff} << 32 |
           filled.note.load(std::memory_order_relaxed);
    const std::size_t size = stamp & Ring::max_record_size;
    if (size <= filled.bytes.size()) {
      record = {filled.bytes.data(), size};
      return true;
    }
    std::uint32_t offset = 0;
    std::memcpy(&offset, filled.bytes.data(), sizeof offset);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // The copy is what is checked and used.
    record = offset + size <= Ring::data_size ? Bytes(&ring_.data[offset], size) : Bytes();
    return true;
  }

  void release() {
    if (released_ == position_) return;
    ring_.released.store(released_ = position_, std::memory_order_release);
  }

  // Asks to be woken once. False if there is a record already.
  [[nodiscard]] bool sleep() const {
    if (ring_.sleeping.load(std::memory_order_relaxed) == 0) ring_.sleeping = 1;
    std::atomic_thread_fence(std::memory_order_seq_cst);  // Pairs with the one in must_wake().
    return empty();
  }

 private:
  const Ring::Slot& slot() const { return ring_.slots[position_ % Ring::slot_count]; }
  bool is_next(std::uint32_t stamp) const {
    return stamp >> (Ring::size_bits + 8) == Ring::lap_of(position_);
  }

  Ring& ring_;
  std::uint32_t position_ = 0;
  std::uint32_t released_ = 0;
};

}  // namespace verbline::shm
