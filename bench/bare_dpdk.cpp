// The most that a DPDK port can do for RoCE's work with no protocol at all: the sender copies 4 KiB
// of a 64 KiB message into each frame and checksums it, and the receiver checks it and copies it
// into place. The port gets the same arguments as Verbline's link, but nothing else is shared.
//
//   bare_dpdk bandwidth|ping server|client 'EAL ARGS' [SECONDS]
//
// The client prints Gb/s as the server received them, or half the median round trip of 8 bytes in
// microseconds. Start the server first; it ends with the client.
#include <isa-l/crc.h>
#include <rte_eal.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.hpp"
#include "link/dpdk/port_plan.hpp"

namespace verbline {
namespace {

constexpr std::size_t message_size = 65536;
constexpr std::size_t block_size = 4096;
constexpr std::size_t ping_size = 8;
// As many bytes as Ethernet, IPv4, UDP and the base header take.
constexpr std::size_t header_size = 54;
constexpr std::size_t kind_offset = 14;
constexpr std::uint16_t experimental_type = 0x88b5;
constexpr std::uint16_t send_burst = 16;
constexpr Duration warm_up = 100ms;
constexpr Duration patience = 20s;

enum class Kind : std::uint8_t { hello, data, measure, finish };

void require(bool condition, const char* problem) {
  if (!condition) throw std::runtime_error(problem);
}

class BarePort {
 public:
  explicit BarePort(const char* arguments) {
    const dpdk::PortPlan plan = dpdk::plan_port(arguments, 0, dpdk::host_has_huge_pages());
    require(plan.mtu > header_size + block_size, "the port's MTU is too small for 4 KiB payloads");
    start_eal(plan);
    pool_ = rte_pktmbuf_pool_create(
        "bare", plan.delivers_batches ? 511 : 4095, 64, 0,
        static_cast<std::uint16_t>(RTE_PKTMBUF_HEADROOM + plan.receive_buffer_size), SOCKET_ID_ANY);
    const rte_eth_conf settings{};
    require(pool_ != nullptr && rte_eth_dev_configure(0, 1, 1, &settings) == 0 &&
                rte_eth_rx_queue_setup(0, 0, 1024, SOCKET_ID_ANY, nullptr, pool_) == 0 &&
                rte_eth_tx_queue_setup(0, 0, 1024, SOCKET_ID_ANY, nullptr) == 0,
            "the port cannot be set up");
    const Instant limit = clock_now() + patience;
    while (rte_eth_dev_start(0) != 0 || !has_link()) {
      require(clock_now() < limit, "the port has no peer");
      std::this_thread::sleep_for(20ms);
    }
  }

  rte_mbuf* make(Kind kind, const void* payload, std::size_t size) {
    rte_mbuf* const frame = rte_pktmbuf_alloc(pool_);
    require(frame != nullptr, "out of packet buffers");
    frame->pkt_len = frame->data_len = static_cast<std::uint16_t>(header_size + size + 4);
    auto* const bytes = rte_pktmbuf_mtod(frame, std::uint8_t*);
    std::memset(bytes, 2, header_size);
    std::memcpy(bytes + 12, &experimental_type_on_wire, 2);
    bytes[kind_offset] = static_cast<std::uint8_t>(kind);
    std::memcpy(bytes + header_size, payload, size);
    const std::uint32_t crc = crc32_gzip_refl(0, bytes, header_size + size);
    std::memcpy(bytes + header_size + size, &crc, 4);
    return frame;
  }

  static void send(rte_mbuf** frames, std::uint16_t count) {
    for (std::uint16_t sent = 0; sent < count;) {
      const std::uint16_t more = rte_eth_tx_burst(0, 0, frames + sent, count - sent);
      require(more > 0 || has_link(), "the peer is gone");
      sent += more;
    }
  }

  void send(Kind kind, const void* payload = "unused..") {
    rte_mbuf* frame = make(kind, payload, ping_size);
    send(&frame, 1);
  }

  // Calls take(kind, payload, size) for each of our frames in one burst.
  template <typename Take>
  static void receive(Take take) {
    std::array<rte_mbuf*, 32> frames;
    const std::uint16_t count = rte_eth_rx_burst(0, 0, frames.data(), frames.size());
    for (std::uint16_t i = 0; i < count; ++i) {
      const auto* const bytes = rte_pktmbuf_mtod(frames[i], const std::uint8_t*);
      if (std::memcmp(bytes + 12, &experimental_type_on_wire, 2) != 0) continue;
      const std::size_t size = frames[i]->data_len - 4;
      const std::uint32_t crc = crc32_gzip_refl(0, bytes, size);
      require(std::memcmp(bytes + size, &crc, 4) == 0, "a checksum is wrong");
      take(Kind{bytes[kind_offset]}, bytes + header_size, size - header_size);
    }
    rte_pktmbuf_free_bulk(frames.data(), count);
  }

  // Sends until the server answers in kind, and returns the answer.
  double ask(Kind kind) {
    const Instant limit = clock_now() + patience;
    double answer = 0;
    for (bool answered = false; !answered;) {
      const Instant sent = clock_now();
      require(sent < limit, "the server does not answer");
      send(kind);
      for (unsigned polls = 1; !answered && (polls % 1024 != 0 || clock_now() < sent + 50ms);
           ++polls) {
        receive([&](Kind got, const std::uint8_t* payload, std::size_t /*size*/) {
          if (got == kind) std::memcpy(&answer, payload, sizeof answer);
          answered |= got == kind;
        });
      }
    }
    return answer;
  }

 private:
  static constexpr std::uint16_t experimental_type_on_wire = RTE_BE16(experimental_type);

  static void start_eal(const dpdk::PortPlan& plan) {
    static std::vector<std::string> words{"bare_dpdk", "--log-level=*:critical"};
    words.insert(words.end(), plan.eal_arguments.begin(), plan.eal_arguments.end());
    if (!plan.probes_bus) {
      for (const std::string& device : plan.devices) words.push_back("--vdev=" + device);
    }
    static std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    require(rte_eal_init(static_cast<int>(pointers.size()), pointers.data()) >= 0,
            "the EAL did not start");
  }

  static bool has_link() {
    rte_eth_link link{};
    return rte_eth_link_get_nowait(0, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  }

  rte_mempool* pool_;
};

void serve(BarePort& port, bool echoes, Duration length) {
  std::vector<std::uint8_t> target(message_size);
  std::size_t received = 0;
  Instant start = clock_now();
  const Instant limit = start + length + patience;
  bool finished = false;
  for (unsigned polls = 1; !finished; ++polls) {
    require(polls % 65536 != 0 || clock_now() < limit, "the client did not finish");
    BarePort::receive([&](Kind kind, const std::uint8_t* payload, std::size_t size) {
      if (kind == Kind::data) {
        std::memcpy(&target[received % message_size], payload, size);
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

void stream(BarePort& port, Duration length) {
  static const std::vector<std::uint8_t> source(message_size, 0x5a);
  std::array<rte_mbuf*, send_burst> frames;
  for (const Instant end = clock_now() + length; clock_now() < end;) {
    for (std::size_t i = 0; i < frames.size(); ++i) {
      frames[i] = port.make(Kind::data, &source[i * block_size], block_size);
    }
    BarePort::send(frames.data(), send_burst);
  }
}

double median_one_way(BarePort& port, Duration length) {
  std::vector<Duration> trips;
  for (Instant before = clock_now(), end = before + length; before < end;) {
    port.ask(Kind::data);
    const Instant after = clock_now();
    trips.push_back(after - before);
    before = after;
  }
  const auto middle = trips.begin() + std::ssize(trips) / 2;
  std::nth_element(trips.begin(), middle, trips.end());
  return seconds_in(*middle) * 1e6 / 2;
}

double drive(BarePort& port, bool pings, Duration length) {
  port.ask(Kind::hello);
  if (pings) {
    median_one_way(port, warm_up);
    const double microseconds = median_one_way(port, length);
    port.ask(Kind::finish);
    return microseconds;
  }
  stream(port, warm_up);
  port.ask(Kind::measure);
  stream(port, length);
  return port.ask(Kind::finish);
}

void run(const std::vector<std::string>& words) {
  require((words.size() == 3 || words.size() == 4) &&
              (words[0] == "bandwidth" || words[0] == "ping") &&
              (words[1] == "server" || words[1] == "client"),
          "usage: bare_dpdk bandwidth|ping server|client 'EAL ARGS' [SECONDS]");
  const double seconds = words.size() == 4 ? std::strtod(words[3].c_str(), nullptr) : 1;
  require(seconds >= 0.01 && seconds <= 60, "SECONDS must be from 0.01 to 60");
  BarePort port(words[2].c_str());
  const bool pings = words[0] == "ping";
  if (words[1] == "server") return serve(port, pings, from_seconds(seconds));
  std::printf("%.3f %s\n", drive(port, pings, from_seconds(seconds)), pings ? "us" : "Gb/s");
}

}  // namespace
}  // namespace verbline

int main(int argc, char** argv) {
  try {
    verbline::run({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "bare_dpdk: %s\n", failure.what());
    return 1;
  }
}
