#include "link/dpdk/device_defaults.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <numeric>
#include <optional>

#include "base/failure.hpp"
#include "link/dpdk/kernel_interface.hpp"
#include "link/ethernet/frame.hpp"
#include "wire/sealed.hpp"

namespace verbline::dpdk {
namespace {

constexpr std::size_t min_mtu = 576;
constexpr std::size_t max_mtu = 9600;
// More than this is no use to RoCE.
constexpr std::size_t full_mtu =
    wire::max_payload_size + wire::max_overhead + wire::sealing_overhead;
// An AF_XDP buffer is one page, with its headers and headroom.
constexpr std::size_t max_xdp_mtu = 3500;
constexpr std::size_t max_packet_queues = 16;

// What the kernel puts before a frame in a slot of a packet ring, a VLAN tag included.
constexpr std::size_t slot_overhead = 96;
// The largest slot that an mbuf can hold, with room for a batch of 65,000 bytes.
constexpr std::size_t batch_slot_size = 255 * 256;

std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

std::optional<std::string> value_of(std::string_view device, std::string_view key) {
  const std::size_t start = device.find(fmt::format(",{}=", key));
  if (start == std::string_view::npos) return std::nullopt;
  device.remove_prefix(start + key.size() + 2);
  return std::string(device.substr(0, device.find(',')));
}

// The user's value for the key, or else `fallback`, which then joins the arguments.
std::size_t settle(std::string& device, std::string_view key, std::size_t fallback) {
  const auto text = value_of(device, key);
  if (!text) {
    device += fmt::format(",{}={}", key, fallback);
    return fallback;
  }
  unsigned value = 0;
  const char* const end = text->data() + text->size();
  if (std::from_chars(text->data(), end, value).ptr != end || value == 0) {
    throw Failure(EINVAL, "{}={} in --dpdk is no positive number; leave it out to get {}", key,
                  *text, fallback);
  }
  return value;
}

// Lowers the MTU to what a buffer of the user's choice holds.
void fit_mtu(PortPlan& plan, std::string_view key, std::size_t size, std::size_t overhead) {
  if (size < min_mtu + overhead || size > batch_slot_size) {
    throw Failure(EINVAL, "{}={} in --dpdk is outside {} to {}; leave it out", key, size,
                  min_mtu + overhead, batch_slot_size);
  }
  plan.mtu = std::min(plan.mtu, size - overhead);
}

// The driver ignores every argument if one is unknown, and would then quietly use another socket.
void refuse_unknown_memif_keys(std::string_view device) {
  constexpr std::string_view known =
      ",id,role,bsize,rsize,socket,socket-abstract,owner-uid,owner-gid,mac,zero-copy,secret,";
  for (auto comma = device.find(','); comma < device.size() - 1;
       comma = device.find(',', comma + 1)) {
    const std::string_view rest = device.substr(comma + 1);
    const std::string_view key = rest.substr(0, rest.find_first_of("=,"));
    if (known.find(fmt::format(",{},", key)) == std::string_view::npos) {
      throw Failure(EINVAL, "net_memif has no argument '{}'; the usual ones are role and socket",
                    key);
    }
  }
}

// The driver would take even a path as an abstract name, which no other network namespace sees.
void plan_memif_socket(PortPlan& plan, std::string& device) {
  const auto given = value_of(device, "socket");
  plan.memif_socket = given.value_or("/run/memif.sock");
  if (given && given->starts_with('/') && !value_of(device, "socket-abstract")) {
    const std::string folder = given->substr(0, given->rfind('/'));
    if (access(folder.c_str(), R_OK | W_OK) == 0) device += ",socket-abstract=no";
  }
  plan.memif_socket_is_file = value_of(device, "socket-abstract") == "no";
}

void plan_memif(PortPlan& plan, std::string& device, std::size_t mtu) {
  refuse_unknown_memif_keys(device);
  plan_memif_socket(plan, device);
  const std::string role = value_of(device, "role").value_or("client");
  plan.driver = Driver::memif;
  // The driver sends on a ring that its peer never set up, if the two differ in this.
  plan.queues = 1;
  plan.queues_hold_buffers = value_of(device, "zero-copy") == "yes";
  plan.memif_client = role != "server" && role != "master";
  plan.mtu = mtu != 0 ? mtu : full_mtu;
  const std::size_t size =
      settle(device, "bsize", round_up(plan.mtu + ethernet::tagged_header_size, 64));
  fit_mtu(plan, "bsize", size, ethernet::tagged_header_size);
  plan.receive_frames = std::size_t{1} << std::min<std::size_t>(settle(device, "rsize", 9), 14);
}

KernelInterface take_interface(PortPlan& plan, std::string_view device, std::size_t mtu) {
  plan.interface = value_of(device, "iface").value_or("");
  if (plan.interface.empty()) {
    throw Failure(EINVAL, "{} in --dpdk names no interface; add ,iface=NAME", device_name(device));
  }
  const KernelInterface kernel = describe_interface(plan.interface);
  if (mtu > kernel.mtu) {
    throw Failure(EINVAL, "--mtu {0} exceeds the {2} of {1}; run 'ip link set {1} mtu {0}'", mtu,
                  plan.interface, kernel.mtu);
  }
  plan.mtu = mtu != 0 ? mtu : std::min(kernel.mtu, max_mtu);
  return kernel;
}

// The driver locks its rings in memory, which RLIMIT_MEMLOCK may forbid.
bool can_lock_rings(std::size_t slots, std::size_t slot_size) {
  const std::size_t size = 2 * slots * slot_size;
  void* const probe =
      mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  return probe != MAP_FAILED && munmap(probe, size) == 0;
}

void plan_af_packet(PortPlan& plan, std::string& device, std::size_t mtu) {
  plan.driver = Driver::af_packet;
  plan.queues_hold_buffers = false;
  plan.queues = std::min<std::size_t>(plan.queues, max_packet_queues);
  if (plan.queues > 1) plan.queues = std::min(plan.queues, settle(device, "qpairs", plan.queues));
  plan.delivers_batches = take_interface(plan, device, mtu).is_virtual;
  const bool whole_batches =
      plan.delivers_batches && !value_of(device, "blocksz") && can_lock_rings(128, batch_slot_size);
  const std::size_t slot = settle(
      device, "framesz", whole_batches ? batch_slot_size : round_up(plan.mtu + slot_overhead, 256));
  fit_mtu(plan, "framesz", slot, slot_overhead);
  plan.receive_buffer_size = slot;

  // The driver takes the slots to lie end to end, so they must fill each block exactly.
  const std::size_t block = settle(device, "blocksz", std::lcm<std::size_t>(slot, getpagesize()));
  if (block % slot != 0) {
    throw Failure(EINVAL, "blocksz={} in --dpdk is no multiple of framesz={}; leave it out", block,
                  slot);
  }
  std::size_t slots = slot > max_mtu + 256 ? 512 : 1024;
  while (slots > 16 && !can_lock_rings(slots, slot)) slots /= 2;
  plan.receive_frames = settle(device, "framecnt", round_up(slots, block / slot));
}

}  // namespace

void add_device_defaults(PortPlan& plan, std::size_t mtu) {
  if (mtu != 0 && (mtu < min_mtu || mtu > max_mtu)) {
    throw Failure(EINVAL, "no port has an MTU of {}; give --mtu {} to {}", mtu, min_mtu, max_mtu);
  }
  if (mtu != 0) plan.mtu = mtu;
  if (!plan.devices.empty()) {
    std::string& device = plan.devices.back();
    const auto is = [&device](std::string_view driver) {
      return device.starts_with(fmt::format("net_{}", driver)) ||
             device.starts_with(fmt::format("eth_{}", driver));
    };
    if (is("memif")) plan_memif(plan, device, mtu);
    if (is("af_packet")) plan_af_packet(plan, device, mtu);
    if (is("af_xdp")) {
      plan.driver = Driver::af_xdp;
      plan.queues = 1;
      take_interface(plan, device, mtu);
      plan.mtu = std::min(plan.mtu, max_xdp_mtu);
    }
  }
  // NICs size their buffers in steps of 1 KiB, and count the check sequence and a second tag.
  const std::size_t frame_size = plan.mtu + ethernet::tagged_header_size + 8;
  plan.receive_buffer_size = std::max(plan.receive_buffer_size, round_up(frame_size, 1024));
}

}  // namespace verbline::dpdk
