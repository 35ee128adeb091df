#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "link/ethernet/host_config.hpp"
#include "link/link.hpp"

namespace verbline {

inline constexpr std::string_view default_switch_name = "default";

struct SwitchAttachment {
  std::unique_ptr<Link> link;
  // The switch's, which all of its clients share.
  std::vector<InterfaceAddress> addresses;
};

// A link through the `verbline switch` of this name that serves this user in this network
// namespace. It needs no DPDK and no privileges. While the switch is away packets are lost, and the
// link keeps trying to attach again. After fork(), the child may only destroy it. Throws Failure.
SwitchAttachment open_switch_link(std::string_view name);

}  // namespace verbline
