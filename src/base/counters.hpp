#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace verbline {

// One counter for each value of `Name`, an enum that ends with `count` and has a name_of().
template <typename Name>
class Counters {
 public:
  void add(Name name, std::uint64_t amount = 1) { values_[index(name)] += amount; }
  std::uint64_t operator[](Name name) const { return values_[index(name)]; }
  Counters& operator+=(const Counters& other) {
    for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += other.values_[i];
    return *this;
  }

  // Calls visit(std::string_view name, std::uint64_t value) for each counter.
  template <typename Visitor>
  void for_each(Visitor&& visit) const {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      visit(name_of(static_cast<Name>(i)), values_[i]);
    }
  }

 private:
  static constexpr std::size_t index(Name name) { return static_cast<std::size_t>(name); }

  std::array<std::uint64_t, static_cast<std::size_t>(Name::count)> values_{};
};

}  // namespace verbline
