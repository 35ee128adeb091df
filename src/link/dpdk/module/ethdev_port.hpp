#pragma once

#include <array>
#include <memory>
#include <vector>

#include "link/dpdk/module/ethdev.hpp"
#include "link/dpdk/module/kernel_socket.hpp"
#include "link/dpdk/module/memif_keeper.hpp"

namespace verbline::dpdk {

// What an open port consists of.
struct PortParts {
  std::unique_ptr<Ethdev> device;
  std::unique_ptr<MemifKeeper> memif;
  // One for each queue, or none.
  std::vector<KernelSocket> kernel;
  std::vector<Descriptor> reservations;
};

// The data path of one pair of queues of a DPDK port.
class EthdevPort final : public ethernet::Port {
 public:
  // In a forked child, whose copy of DPDK's memory is still the parent's, it frees nothing.
  EthdevPort(std::shared_ptr<PortParts> parts, std::uint16_t queue);
  ~EthdevPort() override;

  const ethernet::PortProperties& properties() const override {
    return parts_->device->properties();
  }
  ethernet::PortState state() override;
  ethernet::PortDrops take_drops() override;
  void accept_groups(std::span<const ethernet::Mac> groups) override;

  std::span<const Bytes> receive(Instant now) override;
  std::uint8_t* append(std::size_t size) override;
  void offload_udp_checksum(std::size_t ethernet_header_size) override;
  bool flush(Instant now) override;

  int descriptor() const override;
  Instant deadline() const override;

 private:
  void read_statistics();
  std::size_t poll_queue();
  void update_interrupt(Instant now);
  bool take_interrupt() const;
  void prepare_backlog();
  bool transmit();
  void drop_backlog();

  std::shared_ptr<PortParts> parts_;
  std::uint16_t queue_;
  MemifKeeper* memif_;
  const KernelSocket* kernel_;
  int interrupt_;
  pid_t owner_;
  std::uint16_t id_;
  rte_mempool* send_pool_;
  rte_mempool_cache* send_cache_;

  std::array<rte_mbuf*, Ethdev::burst_size> received_{};
  std::array<Bytes, Ethdev::burst_size> frames_;
  std::size_t received_count_ = 0;
  std::array<rte_mbuf*, Ethdev::backlog_size> backlog_{};
  std::size_t backlog_count_ = 0;
  bool needs_preparing_ = false;

  Instant last_now_{};
  // Since when the transmit queue has taken nothing.
  Instant stuck_since_ = never;
  Instant last_frame_{};
  mutable bool interrupt_wanted_ = false;
  bool interrupt_armed_ = false;
  bool interrupt_works_ = false;
  ethernet::PortDrops drops_;
  std::uint64_t missed_ = 0;
  std::uint64_t refused_ = 0;
  Instant next_statistics_{};
};

}  // namespace verbline::dpdk
