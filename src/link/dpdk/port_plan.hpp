#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// From what the user typed to everything that DPDK must be told. Needs no DPDK.
namespace verbline::dpdk {

// The drivers that need care of their own.
enum class Driver { other, memif, af_packet, af_xdp };

struct PortPlan {
  // Without the program's name and the virtual devices.
  std::vector<std::string> eal_arguments;
  // "name,key=value,...", to be probed in this order. The last one is the port.
  std::vector<std::string> devices;
  // Whether the arguments let the EAL choose a device, if `devices` is empty.
  bool probes_bus = false;
  Driver driver = Driver::other;
  bool memif_client = false;
  std::string memif_socket;
  bool memif_socket_is_file = false;
  // False if the driver copies every frame, so that its queues hold no buffers.
  bool queues_hold_buffers = true;
  // The kernel's interface under af_packet or af_xdp.
  std::string interface;
  std::size_t mtu = 1500;
  // What a receive buffer must hold.
  std::size_t receive_buffer_size = 0;
  // Zero where it depends on the descriptors that the driver grants.
  std::size_t receive_frames = 0;
  bool delivers_batches = false;
  // Pairs of queues to use, if the port has as many.
  std::size_t queues = 1;
};

// Splits at spaces, outside single or double quotes. Throws Failure.
std::vector<std::string> split_words(std::string_view text);

// `mtu` is zero for the port's own. Throws Failure.
PortPlan plan_port(std::string_view eal_arguments, std::size_t mtu, bool has_huge_pages,
                   std::size_t queues = 1);

bool host_has_huge_pages();

// The name in "name,key=value,...".
inline std::string device_name(std::string_view device) {
  return std::string(device.substr(0, device.find(',')));
}

}  // namespace verbline::dpdk
