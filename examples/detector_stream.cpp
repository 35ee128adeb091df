// Streams a detector's frames over an unreliable connection, where a late frame is worth nothing,
// and counts the gaps. To see some: VERBLINE_IMPAIR=loss=1% detector_stream
#include <algorithm>

#include "example.hpp"

namespace {

using namespace std::chrono_literals;
using Frame = std::array<std::uint16_t, 64 * 64>;

constexpr std::uint32_t frame_count = 2000;
constexpr std::uint32_t buffers = 512;
constexpr auto frame_interval = 250us;
constexpr verbline::QueuePairOptions stream_options{.transport = verbline::Transport::unreliable,
                                                    .receive_depth = buffers};

void record(const example::Setup& setup, verbline::Listener& listener) {
  const verbline::Region<Frame> frames(setup.device, buffers);
  verbline::QueuePair stream(setup.device, stream_options);
  const auto offer = [&](std::uint64_t i) {
    stream.post(verbline::Receive{.into = frames.subspan(i, 1), .id = i}).or_throw();
  };
  for (std::uint32_t i = 0; i < buffers; ++i) offer(i);

  // A reliable connection introduces the two ends, and its closing ends the run.
  verbline::QueuePair control(setup.device);
  auto request = listener.next();
  stream.connect(request.greeting().as<verbline::Endpoint>());
  request.accept(control, stream.endpoint());

  std::uint32_t received = 0, gaps = 0, expected = 0;
  for (;;) {
    const auto arrival = stream.receives().wait(100ms);
    if (arrival.status() == verbline::Status::timed_out) {
      if (control.connected()) continue;
      break;
    }
    const std::uint32_t number = arrival.or_throw().immediate().value();
    example::require(std::ranges::count(frames[arrival.id()], number) == std::ssize(Frame()),
                     "a frame is damaged");
    gaps += number != expected ? 1 : 0;
    expected = number + 1;
    ++received;
    offer(arrival.id());
  }
  gaps += expected != frame_count ? 1 : 0;
  example::require(received > 0, "no frame arrived");
  std::printf("%u frames arrived whole; %u were lost, in %u gaps\n", received,
              frame_count - received, gaps);
}

void detect(const example::Setup& setup) {
  const verbline::Region<Frame> frame(setup.device, 1);
  verbline::QueuePair stream(setup.device, stream_options);
  verbline::QueuePair control(setup.device);
  stream.connect(
      control.connect(setup.host, setup.port, stream.endpoint()).as<verbline::Endpoint>());

  const auto start = std::chrono::steady_clock::now();
  for (std::uint16_t number = 0; number < frame_count; ++number) {
    std::this_thread::sleep_until(start + number * frame_interval);
    frame[0].fill(number);
    example::complete(stream, verbline::Send{.from = frame, .immediate = number});
  }
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, record, detect); }
