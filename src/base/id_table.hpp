#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/random.hpp"

namespace verbline {

// Owns objects under random ids of `Bits` bits. Ids are drawn until one lands on a free slot, so
// a look-up never probes; doubling cannot make two collide, as their low bits already differ.
template <typename T, int Bits>
class IdTable {
 public:
  bool full() const { return size_ >= id_count / 8 * 7; }
  std::size_t size() const { return size_; }

  T* find(std::uint32_t id) const {
    const Slot& slot = slots_[index_of(id)];
    return slot.id == id ? slot.object.get() : nullptr;
  }

  // Stores make(id), a unique_ptr, under a fresh id above zero. The table must not be full.
  template <typename Make>
  T& insert(Entropy& entropy, Make&& make) {
    if (2 * size_ >= slots_.size() && slots_.size() < id_count) grow();
    std::uint32_t id = 0;
    while (id == 0 || slots_[index_of(id)].object) {
      id = static_cast<std::uint32_t>(entropy.next() % id_count);
    }
    Slot& slot = slots_[index_of(id)];
    slot = {id, make(id)};
    ++size_;
    return *slot.object;
  }

  void erase(std::uint32_t id) {
    slots_[index_of(id)] = {};
    --size_;
  }

  template <typename Visitor>
  void for_each(Visitor&& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.object) visit(*slot.object);
    }
  }

 private:
  static constexpr std::size_t id_count = std::size_t{1} << Bits;

  struct Slot {
    std::uint32_t id = 0;
    std::unique_ptr<T> object;
  };

  std::size_t index_of(std::uint32_t id) const { return id & (slots_.size() - 1); }

  void grow() {
    std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (Slot& slot : old) {
      if (slot.object) slots_[index_of(slot.id)] = std::move(slot);
    }
  }

  std::vector<Slot> slots_{16};
  std::size_t size_ = 0;
};

}  // namespace verbline
