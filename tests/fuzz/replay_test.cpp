// Runs each fuzz target on its corpus, which holds an input a line in hexadecimal, and on noise.
#include <gtest/gtest.h>

#include <fstream>

#include "base/random.hpp"
#include "fuzz/target.hpp"

namespace verbline::fuzz {
namespace {

void replay(const std::string& name, Bytes input, const std::string& origin) {
  try {
    Target::all().at(name)(Input(input));
  } catch (const BrokenRule& broken) {
    ADD_FAILURE() << name << " broke the rule: " << broken.rule << " (" << origin << ")";
  }
}

std::vector<std::uint8_t> from_hex(const std::string& line) {
  std::vector<std::uint8_t> bytes(line.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::uint8_t>(std::stoi(line.substr(2 * i, 2), nullptr, 16));
  }
  return bytes;
}

TEST(Fuzz, TargetsSurviveTheirCorpus) {
  int total = 0;
  for (const auto& [name, function] : Target::all()) {
    std::ifstream corpus(CORPUS_DIR "/" + name + ".hex");
    int number = 0;
    for (std::string line; std::getline(corpus, line); ++total) {
      replay(name, from_hex(line), "line " + std::to_string(++number));
    }
  }
  EXPECT_GT(total, 0);
}

TEST(Fuzz, TargetsSurviveNoise) {
  for (const auto& [name, function] : Target::all()) {
    for (int seed = 1; seed <= 50; ++seed) {
      SeededRandom random(seed);
      std::vector<std::uint8_t> noise(random.below(400));
      for (std::uint8_t& byte : noise) byte = static_cast<std::uint8_t>(random.next());
      replay(name, noise, "seed " + std::to_string(seed));
    }
  }
}

}  // namespace
}  // namespace verbline::fuzz
