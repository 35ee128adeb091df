#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "fuzz/allocation_faults.hpp"
#include "link/ethernet/port.hpp"

namespace verbline::test {

// An Ethernet port whose wire is two lists.
class FakePort final : public ethernet::Port {
 public:
  using Frames = std::vector<std::vector<std::uint8_t>>;

  explicit FakePort(const ethernet::PortProperties& offered) : offered_(offered) {}

  Frames arriving;
  Frames sent;
  std::vector<ethernet::Mac> groups;
  std::atomic<ethernet::PortState> current_state = ethernet::PortState::up;
  int offloaded_frames = 0;

  const ethernet::PortProperties& properties() const override { return offered_; }
  ethernet::PortState state() override { return current_state; }
  ethernet::PortDrops take_drops() override { return {}; }
  void accept_groups(std::span<const ethernet::Mac> macs) override {
    const Sheltered sheltered;
    groups.assign(macs.begin(), macs.end());
  }

  std::span<const Bytes> receive(Instant /*now*/) override {
    const Sheltered sheltered;
    delivered_ = std::exchange(arriving, {});
    burst_.assign(delivered_.begin(), delivered_.end());
    return burst_;
  }

  std::uint8_t* append(std::size_t size) override {
    const Sheltered sheltered;
    return sent.emplace_back(size, 0xee).data();
  }
  void offload_udp_checksum(std::size_t /*ethernet_header_size*/) override { ++offloaded_frames; }
  bool flush(Instant /*now*/) override { return true; }
  int descriptor() const override { return -1; }
  Instant deadline() const override { return never; }

 private:
  ethernet::PortProperties offered_;
  Frames delivered_;
  std::vector<Bytes> burst_;
};

}  // namespace verbline::test
