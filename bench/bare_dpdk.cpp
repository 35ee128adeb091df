// The bare loop of bare_loop.hpp on a DPDK port, polled from an lcore. WHERE is the EAL's
// arguments. They get the same defaults as those of Verbline's link, but nothing else is shared
// with it.
#include <rte_eal.h>
#include <rte_ethdev.h>

#include <array>

#include "bare_loop.hpp"
#include "link/dpdk/port_plan.hpp"
#include "wire/crc32.hpp"

namespace verbline::bare {
namespace {

// As many bytes as Ethernet, IPv4, UDP and the base header take.
constexpr std::size_t header_size = 54;
constexpr std::size_t kind_offset = 14;
constexpr std::uint16_t experimental_type = 0x88b5;
constexpr std::uint16_t send_burst = message_size / block_size;

class DpdkPort {
 public:
  DpdkPort(const char* arguments, bool is_server) {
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
    while (!has_link()) {
      require(clock_now() < limit, "the port has no peer");
      // A memif client that came a moment too early was turned away, and must start afresh.
      if (!is_server && plan.driver == dpdk::Driver::memif) rte_eth_dev_stop(0);
      rte_eth_dev_start(0);
      std::this_thread::sleep_for(is_server ? 10ms : 300ms);
    }
  }

  void send(Kind kind, const void* payload) {
    rte_mbuf* frame = make(kind, payload, ping_size);
    send(&frame, 1);
  }

  void send_blocks(const std::uint8_t* message) {
    std::array<rte_mbuf*, send_burst> frames;
    for (std::size_t i = 0; i < frames.size(); ++i) {
      frames[i] = make(Kind::data, message + i * block_size, block_size);
    }
    send(frames.data(), send_burst);
  }

  template <typename Take>
  static void receive(Take take) {
    std::array<rte_mbuf*, 32> frames;
    const std::uint16_t count = rte_eth_rx_burst(0, 0, frames.data(), frames.size());
    for (std::uint16_t i = 0; i < count; ++i) {
      const auto* const bytes = rte_pktmbuf_mtod(frames[i], const std::uint8_t*);
      if (std::memcmp(bytes + 12, &experimental_type_on_wire, 2) != 0) continue;
      const std::size_t size = frames[i]->data_len - 4;
      const std::uint32_t crc = wire::crc32(0, {bytes, size});
      require(std::memcmp(bytes + size, &crc, 4) == 0, "a checksum is wrong");
      take(Kind{bytes[kind_offset]}, bytes + header_size, size - header_size);
    }
    rte_pktmbuf_free_bulk(frames.data(), count);
  }

 private:
  static constexpr std::uint16_t experimental_type_on_wire = RTE_BE16(experimental_type);

  rte_mbuf* make(Kind kind, const void* payload, std::size_t size) {
    rte_mbuf* const frame = rte_pktmbuf_alloc(pool_);
    require(frame != nullptr, "out of packet buffers");
    frame->pkt_len = frame->data_len = static_cast<std::uint16_t>(header_size + size + 4);
    auto* const bytes = rte_pktmbuf_mtod(frame, std::uint8_t*);
    std::memset(bytes, 2, header_size);
    std::memcpy(bytes + 12, &experimental_type_on_wire, 2);
    bytes[kind_offset] = static_cast<std::uint8_t>(kind);
    const std::uint32_t crc = wire::copy_with_crc32(
        wire::crc32(0, {bytes, header_size}), {static_cast<const std::uint8_t*>(payload), size},
        bytes + header_size);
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

  static void start_eal(const dpdk::PortPlan& plan) {
    static std::vector<std::string> words{"bare_dpdk", "--log-level=*:critical"};
    words.insert(words.end(), plan.eal_arguments.begin(), plan.eal_arguments.end());
    if (!plan.probes_bus) {
      for (const std::string& device : plan.devices) words.push_back("--vdev=" + device);
    }
    static std::vector<char*> pointers;
    pointers.reserve(words.size());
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

}  // namespace
}  // namespace verbline::bare

int main(int argc, char** argv) {
  return verbline::bare::run<verbline::bare::DpdkPort>(argc, argv, "'EAL ARGS'");
}
