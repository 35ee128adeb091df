// The two ends of a connection that uses every reliable operation and checks every byte.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <verbline/verbline.hpp>

#include "base/random.hpp"

namespace verbline::traffic {

inline constexpr std::size_t largest_message = 256 << 10;
inline constexpr std::chrono::seconds longest_wait{40};

// Work has failed in the way that verbs specify.
struct Ended {
  Status status;
};

[[noreturn]] inline void give_up(const char* why) {
  std::printf("BUG: %s\n", why);
  _exit(1);
}

inline void fill(std::span<std::byte> bytes, std::uint64_t seed) {
  SeededRandom random(seed);
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    const std::uint64_t word = random.next();
    std::memcpy(&bytes[at], &word, std::min<std::size_t>(8, bytes.size() - at));
  }
}

inline void check(std::span<const std::byte> bytes, std::uint64_t seed, const char* complaint) {
  SeededRandom random(seed);
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    const std::uint64_t word = random.next();
    if (std::memcmp(&bytes[at], &word, std::min<std::size_t>(8, bytes.size() - at)) != 0) {
      give_up(complaint);
    }
  }
}

// What happens in a round follows from the connection's seed, so both ends know it.
struct Round {
  explicit Round(SeededRandom& random)
      : written(size(random)),
        offset(random.next() % (largest_message - written + 1)),
        sent(size(random)),
        answered(size(random)),
        seed(random.next()) {}

  static std::size_t size(SeededRandom& random) {
    const std::size_t bound = largest_message >> random.next() % 16;
    return 1 + random.next() % bound;
  }

  std::size_t written;
  std::size_t offset;
  std::size_t sent;
  std::size_t answered;
  std::uint64_t seed;
};

struct Target {
  RemoteSpan<std::byte> window;
  RemoteSpan<std::uint64_t> counter;
};

class End {
 protected:
  End(const Device& device, std::chrono::milliseconds ack_timeout, std::uint64_t seed)
      : random_(seed),
        out_(device, 2 * largest_message),
        in_(device, largest_message),
        window_(device, largest_message, Access::remote_write | Access::remote_read),
        words_(device, 2, Access::remote_atomic),
        qp_(device, {.send_depth = 8, .receive_depth = 2, .ack_timeout = ack_timeout}) {}

  static void require(Status status) {
    if (status == Status::timed_out) give_up("work neither completed nor failed");
    if (!status.ok()) throw Ended{status};
  }

  void await_sends(int count) {
    for (; count > 0; --count) require(qp_.sends().wait(longest_wait).status());
  }

  Completion await_receive() {
    const Completion received = qp_.receives().wait(longest_wait);
    require(received.status());
    return received;
  }

  void await_message(std::size_t size, std::uint64_t seed) {
    if (await_receive().size() != size) give_up("a SEND has the wrong size");
    check(std::span<std::byte>(in_.first(size)), seed, "a SEND has a wrong byte");
  }

  SeededRandom random_;
  std::uint64_t rounds_ = 0;
  Region<std::byte> out_;
  Region<std::byte> in_;
  Region<std::byte> window_;
  Region<std::uint64_t> words_;
  QueuePair qp_;
};

class Client : End {
 public:
  Client(const Device& device, std::string_view host, std::uint16_t port,
         std::chrono::milliseconds ack_timeout, std::uint64_t seed)
      : End(device, ack_timeout, seed),
        target_(qp_.connect(host, port, seed, longest_wait).as<Target>()) {}

  // Returns the bytes that it moved.
  std::size_t play_round() {
    const Round round(random_);
    const Span<std::byte> written = out_.first(round.written);
    const Span<std::byte> sent = out_.subspan(largest_message, round.sent);
    const auto place = target_.window.subspan(round.offset, round.written);
    fill(written, round.seed);
    fill(sent, round.seed + 1);
    const std::uint64_t count = 2 * rounds_++;
    require(qp_.post(Receive{.into = in_}));
    require(qp_.post(
        {Write{.from = written, .to = place, .immediate = static_cast<std::uint32_t>(round.seed)},
         Read{.from = place, .into = window_},
         FetchAdd{.at = target_.counter, .add = 1, .before = words_},
         CompareSwap{.at = target_.counter,
                     .expected = count + 1,
                     .desired = count + 2,
                     .before = words_.subspan(1)},
         Send{.from = sent}}));
    await_sends(5);
    check(std::span<std::byte>(window_.first(round.written)), round.seed,
          "a READ has a wrong byte");
    if (words_[0] != count || words_[1] != count + 1) give_up("an atomic did not run just once");
    await_message(round.answered, round.seed + 2);
    return 2 * round.written + round.sent + round.answered;
  }

 private:
  Target target_;
};

class Server : End {
 public:
  Server(const Device& device, Request request, std::chrono::milliseconds ack_timeout)
      : End(device, ack_timeout, request.greeting().as<std::uint64_t>()) {
    post_receives();
    request.accept(qp_, Target{window_.remote(), words_.remote()}, longest_wait);
  }

  void play_round() {
    const Round round(random_);
    if (await_receive().immediate() != static_cast<std::uint32_t>(round.seed)) {
      give_up("a WRITE has the wrong immediate");
    }
    check(std::span<std::byte>(window_.subspan(round.offset, round.written)), round.seed,
          "a WRITE has a wrong byte");
    await_message(round.sent, round.seed + 1);
    post_receives();
    const Span<std::byte> answer = out_.first(round.answered);
    fill(answer, round.seed + 2);
    require(qp_.post(Send{.from = answer}));
    await_sends(1);
  }

 private:
  void post_receives() {
    require(qp_.post(Receive{}));
    require(qp_.post(Receive{.into = in_}));
  }
};

}  // namespace verbline::traffic
