// libFuzzer's way in. VERBLINE_FUZZ_TARGET names the target; without it, they are listed.
#include <cstdio>
#include <cstdlib>

#include "fuzz/target.hpp"

namespace {
verbline::fuzz::Target::Function chosen = nullptr;
}

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("VERBLINE_FUZZ_TARGET");
  for (const auto& [known, function] : verbline::fuzz::Target::all()) {
    if (name == nullptr) std::puts(known.c_str());
    if (name != nullptr && known == name) chosen = function;
  }
  if (chosen != nullptr) return 0;
  if (name != nullptr) std::fprintf(stderr, "there is no fuzz target '%s'\n", name);
  std::exit(name == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    chosen(verbline::fuzz::Input({data, size}));
  } catch (const verbline::fuzz::BrokenRule& broken) {
    std::fprintf(stderr, "ERROR: broke the rule: %s\n", broken.rule);
    std::abort();
  }
  return 0;
}
