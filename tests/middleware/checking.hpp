#pragma once

// What the checking programs share. They use nothing of Verbline, which reaches them by preload.
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <span>
#include <string>
#include <vector>

namespace verbline::testing {

using Bytes = std::vector<std::uint8_t>;

// Ends at once: a library's orderly shutdown would wait for the peers.
inline void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "wrong: %s\n", what.c_str());
  std::_Exit(1);
}

// Differs with the seed, and has no period that would hide a misplaced packet.
inline Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  std::uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15 + size;
  for (auto& byte : bytes) {
    state = state * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<std::uint8_t>(state >> 56);
  }
  return bytes;
}

inline void require_pattern(std::span<const std::uint8_t> bytes, std::uint64_t seed,
                            const std::string& what) {
  require(Bytes(bytes.begin(), bytes.end()) == pattern(bytes.size(), seed),
          what + " of " + std::to_string(bytes.size()) + " bytes");
}

template <typename T>
Bytes bytes_at(const T* start, std::size_t size) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(start);
  return {first, first + size};
}

// Ranks 0 and 1 each leave a message in a file whose name starts with `stem`, and get the other's.
template <typename Idle>
Bytes exchange_files(const std::string& stem, int rank, const Bytes& message, Idle idle) {
  const std::string own = stem + std::to_string(rank);
  const std::string other = stem + std::to_string(1 - rank);
  std::ofstream(own + ".part") << std::string(message.begin(), message.end());
  require(std::rename((own + ".part").c_str(), own.c_str()) == 0, "writing " + own);
  while (access(other.c_str(), R_OK) != 0) idle();
  std::ifstream file(other);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace verbline::testing
