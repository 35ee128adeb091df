#pragma once

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/bytes.hpp"

// A fuzz target is a function of some bytes, in a file named NAME_target.cpp:
//
//   const Target target("name", [](Input input) { ... require(holds, "the rule"); });
//
// It must open no socket, and do the same whenever it gets the same bytes.
namespace verbline::fuzz {

// Hands out the bytes as choices, and zeros once they have run out.
class Input {
 public:
  explicit Input(Bytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  Bytes take(std::size_t most) {
    const Bytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  Bytes rest() { return take(rest_.size()); }

  template <typename T>
  T number() {
    std::uint64_t value = 0;
    for (const std::uint8_t each : take(sizeof(T))) value = value << 8 | each;
    return static_cast<T>(value);
  }
  std::uint8_t byte() { return number<std::uint8_t>(); }
  // `bound` is at most 65,536.
  unsigned below(std::size_t bound) {
    return static_cast<unsigned>((bound <= 256 ? byte() : number<std::uint16_t>()) % bound);
  }
  bool flag() { return below(2) == 1; }
  // False for zero, so that the ordinary case is the easy one to reach.
  bool rarely() { return below(8) == 7; }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Changes up to three bytes among the first `span`.
  void damage(MutableBytes bytes, std::size_t span = 256) {
    for (unsigned left = bytes.empty() ? 0 : below(4); left > 0; --left) {
      const unsigned at = below(std::min(span, bytes.size()));
      bytes[at] ^= byte();
    }
  }

 private:
  Bytes rest_;
};

// Of a type that no handler in the layers catches.
struct BrokenRule {
  const char* rule;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw BrokenRule{rule};
}

struct Target {
  using Function = void (*)(Input input);

  static std::map<std::string, Function>& all() {
    static std::map<std::string, Function> by_name;
    return by_name;
  }

  Target(const char* name, Function function) { all().emplace(name, function); }
};

// Reads every byte, so that AddressSanitizer sees a span that is too long.
inline std::vector<std::uint8_t> copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

inline bool lies_within(Bytes part, Bytes whole) {
  return part.empty() ||
         (part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size());
}

}  // namespace verbline::fuzz
