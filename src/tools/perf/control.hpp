#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <verbline/verbline.hpp>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/time.hpp"

// The side channel on which the two ends of a test keep in step.
namespace verbline::tools::perf {

// A reliable stream of bytes. Both calls throw Failure once the other end has gone.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual void write(std::string_view bytes) = 0;
  // Whatever has come, which is nothing after the timeout or a signal.
  virtual std::string read(Duration timeout) = 0;
};

struct Socket {
  Descriptor descriptor;

  // An empty host means every address.
  static Socket listen(const std::string& host, std::uint16_t port);
  static Socket connect(const std::string& host, std::uint16_t port);
  Socket accept() const;

  std::string local_address() const;
  std::uint16_t local_port() const;
};

std::unique_ptr<Stream> stream_over(Socket socket);
// Hands a queue pair that is ready for the stream to `connect`.
std::unique_ptr<Stream> stream_over(const Device& device,
                                    const std::function<void(QueuePair&)>& connect);

// What the other end said as it gave up.
class PeerFailure : public Failure {
 public:
  using Failure::Failure;
};

// Messages on a stream. Each call throws if the other end has failed or gone.
class Control {
 public:
  // `peer` is "server" or "client".
  Control(std::unique_ptr<Stream> stream, std::string_view peer)
      : stream_(std::move(stream)), peer_(peer) {}

  void tell_text(std::string_view text);
  std::optional<std::string> poll_text(Duration timeout);
  // For a message that is due. Throws if the other end has stalled.
  std::string hear_text();
  // Passes on why this end gives up, if the other still listens.
  void give_up(std::string_view reason) noexcept;

  template <typename Plain>
  void tell(const Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain>);
    tell_text({reinterpret_cast<const char*>(&value), sizeof(value)});
  }

  template <typename Plain>
  std::optional<Plain> poll(Duration timeout = 0s) {
    const auto text = poll_text(timeout);
    return text ? std::optional(decode<Plain>(*text)) : std::nullopt;
  }

  // Also a barrier.
  template <typename Plain>
  Plain exchange(const Plain& value) {
    tell(value);
    return decode<Plain>(hear_text());
  }

  template <typename Plain>
  Plain hear() {
    return decode<Plain>(hear_text());
  }

 private:
  template <typename Plain>
  Plain decode(const std::string& text) const {
    if (text.size() != sizeof(Plain)) throw_stranger();
    Plain value;
    std::memcpy(static_cast<void*>(&value), text.data(), sizeof(value));
    return value;
  }

  void write_frame(char kind, std::string_view text);
  std::optional<std::string> take_frame();
  [[noreturn]] void throw_stranger() const;

  std::unique_ptr<Stream> stream_;
  std::string_view peer_;
  std::string unread_;
};

}  // namespace verbline::tools::perf
