#pragma once

#include <rte_ethdev.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "link/dpdk/port_plan.hpp"
#include "link/ethernet/port.hpp"

namespace verbline::dpdk {

// A DPDK port with its queues and buffers, from probing to removal. Made and destroyed
// under a Messages.
class Ethdev {
 public:
  // Frames that may wait for the transmit queue, and that one burst receives.
  static constexpr std::size_t backlog_size = 512;
  static constexpr std::size_t burst_size = 32;

  // Leaves the port started, except on memif. Throws Failure.
  static std::unique_ptr<Ethdev> open(const PortPlan& plan);
  Ethdev(const Ethdev&) = delete;
  Ethdev& operator=(const Ethdev&) = delete;
  ~Ethdev();

  std::uint16_t id() const { return id_; }
  const ethernet::PortProperties& properties() const { return properties_; }
  rte_mempool* send_pool(std::uint16_t queue) const {
    return (send_pools_.empty() ? receive_pools_ : send_pools_)[queue].get();
  }
  // Drivers keep one mask for all the queues of a port. False if it fails.
  bool switch_interrupt(std::uint16_t queue, bool on);
  std::uint16_t queue_count() const { return static_cast<std::uint16_t>(interrupts_.size()); }
  // The eventfd of a queue's receive interrupt, or -1.
  int interrupt(std::uint16_t queue) const { return interrupts_[queue]; }
  bool has_link() const;
  // The driver and what is used of it, for the log.
  std::string describe() const;

 private:
  struct FreePool {
    void operator()(rte_mempool* pool) const { rte_mempool_free(pool); }
  };
  using Pool = std::unique_ptr<rte_mempool, FreePool>;

  Ethdev() = default;
  void probe(const PortPlan& plan);
  void make_pools(const PortPlan& plan);
  int set_up(const PortPlan& plan);
  int configure(const PortPlan& plan, bool with_interrupt);
  bool start_with_interrupt(const PortPlan& plan);

  std::uint16_t id_ = RTE_MAX_ETHPORTS;
  // Those that this object must remove.
  std::vector<rte_device*> devices_;
  rte_eth_dev_info info_{};
  std::uint64_t receive_offloads_ = 0;
  std::uint16_t receive_descriptors_ = 0;
  std::uint16_t send_descriptors_ = 0;
  // One for each queue: a thread that is pre-empted inside a pool makes its other users spin.
  std::vector<Pool> receive_pools_;
  std::vector<Pool> send_pools_;
  std::mutex interrupt_mutex_;
  ethernet::PortProperties properties_;
  std::vector<int> interrupts_;
};

}  // namespace verbline::dpdk
