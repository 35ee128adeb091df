#include "device/open_link.hpp"

#include <utility>

#include "link/capture.hpp"
#include "link/dpdk/dpdk_link.hpp"
#include "link/impairment.hpp"
#include "link/switch/switch_link.hpp"
#include "link/udp/udp_link.hpp"

namespace verbline {
namespace {

std::unique_ptr<Link> open_bare_link(Settings& settings) {
  if (settings.uses_switch()) {
    auto [link, addresses] = open_switch_link(
        settings.switch_name.empty() ? std::string(default_switch_name) : settings.switch_name);
    if (settings.addresses.empty()) settings.addresses = std::move(addresses);
    return std::move(link);
  }
  if (!settings.uses_dpdk()) return open_udp_link();
  return open_dpdk_link({.eal_arguments = settings.dpdk_arguments,
                         .addresses = settings.addresses,
                         .gateways = settings.gateways,
                         .vlan = settings.vlan,
                         .mtu = settings.mtu});
}

}  // namespace

std::unique_ptr<Link> open_link(Settings& settings) {
  auto link = open_bare_link(settings);
  if (!settings.pcap_path.empty()) link = capture(std::move(link), settings.pcap_path);
  return impair(std::move(link), settings.impairment);
}

}  // namespace verbline
