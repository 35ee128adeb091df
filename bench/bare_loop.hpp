#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.hpp"

// The most that a link can do for RoCE's work with no protocol at all. The sender checksums 4 KiB
// blocks of a 64 KiB message and sends them; the receiver checks each and copies it into place.
//
//   PROGRAM bandwidth|ping server|client WHERE [SECONDS]
//
// The client prints Gb/s as the server received them, or half the median round trip of 8 bytes in
// microseconds. Start the server first; it ends with the client.
//
// A Port has:
//   Port(const char* where, bool is_server)
//   void send(Kind, const void* eight_bytes)
//   void send_blocks(const std::uint8_t* message)   one burst of Kind::data
//   void receive(take)                              take(kind, payload, size) for one burst
namespace verbline::bare {

inline constexpr std::size_t message_size = 65536;
inline constexpr std::size_t block_size = 4096;
inline constexpr std::size_t ping_size = 8;
inline constexpr Duration warm_up = 100ms;
inline constexpr Duration patience = 20s;

enum class Kind : std::uint8_t { hello, data, measure, finish };

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::runtime_error(problem);
}

template <typename Port>
void serve(Port& port, bool echoes, Duration length) {
  std::vector<std::uint8_t> target(message_size + block_size);
  std::size_t received = 0;
  Instant start = clock_now();
  const Instant limit = start + length + patience;
  bool finished = false;
  unsigned polls = 0;
  while (!finished) {
    require(++polls % 65536 != 0 || clock_now() < limit, "the client did not finish");
    port.receive([&](Kind kind, const std::uint8_t* payload, std::size_t size) {
      if (kind == Kind::data) {
        std::memcpy(&target[received % message_size], payload, std::min(size, block_size));
        received += size;
        if (echoes) port.send(kind, payload);
        return;
      }
      const double gigabits =
          static_cast<double>(received) * 8e-9 / seconds_in(clock_now() - start);
      port.send(kind, &gigabits);
      finished |= kind == Kind::finish;
      start = clock_now();
      received = 0;
    });
  }
  // memif unmaps its rings when the peer leaves, so the client must have stopped polling by then.
  std::this_thread::sleep_for(100ms);
}

// Sends until the server answers in kind, and returns the answer.
template <typename Port>
double ask(Port& port, Kind kind) {
  const Instant limit = clock_now() + patience;
  double answer = 0;
  bool answered = false;
  while (!answered) {
    const Instant sent = clock_now();
    require(sent < limit, "the server does not answer");
    port.send(kind, &answer);
    unsigned polls = 0;
    while (!answered && (++polls % 1024 != 0 || clock_now() < sent + 50ms)) {
      port.receive([&](Kind got, const std::uint8_t* payload, std::size_t /*size*/) {
        if (got == kind && !answered) std::memcpy(&answer, payload, sizeof answer);
        answered |= got == kind;
      });
    }
  }
  return answer;
}

template <typename Port>
void stream(Port& port, Duration length) {
  static const std::vector<std::uint8_t> message(message_size, 0x5a);
  for (const Instant end = clock_now() + length; clock_now() < end;)
    port.send_blocks(message.data());
}

template <typename Port>
double median_one_way(Port& port, Duration length) {
  std::vector<Duration> trips;
  for (Instant before = clock_now(), end = before + length; before < end;) {
    ask(port, Kind::data);
    const Instant after = clock_now();
    trips.push_back(after - before);
    before = after;
  }
  const auto middle = trips.begin() + std::ssize(trips) / 2;
  std::nth_element(trips.begin(), middle, trips.end());
  return seconds_in(*middle) * 1e6 / 2;
}

template <typename Port>
double drive(Port& port, bool pings, Duration length) {
  ask(port, Kind::hello);
  if (pings) {
    median_one_way(port, warm_up);
    const double microseconds = median_one_way(port, length);
    ask(port, Kind::finish);
    return microseconds;
  }
  stream(port, warm_up);
  ask(port, Kind::measure);
  stream(port, length);
  return ask(port, Kind::finish);
}

// `where` names the third argument in the usage line.
template <typename Port>
int run(int argc, char** argv, const char* where) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3 || words.size() > 4 || (words[0] != "bandwidth" && words[0] != "ping") ||
      (words[1] != "server" && words[1] != "client")) {
    std::fprintf(stderr, "usage: %s bandwidth|ping server|client %s [SECONDS]\n", argv[0], where);
    return 2;
  }
  const double seconds = words.size() == 4 ? std::strtod(words[3].c_str(), nullptr) : 1;
  require(seconds >= 0.01 && seconds <= 60, "SECONDS must be from 0.01 to 60");
  const bool pings = words[0] == "ping";
  Port port(words[2].c_str(), words[1] == "server");
  if (words[1] == "server") {
    serve(port, pings, from_seconds(seconds));
  } else {
    std::printf("%.3f %s\n", drive(port, pings, from_seconds(seconds)), pings ? "us" : "Gb/s");
  }
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s: %s\n", argv[0], failure.what());
  return 1;
}

}  // namespace verbline::bare
