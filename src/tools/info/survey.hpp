#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// What `verbline info` finds out.
namespace verbline::tools::info {

struct Gid {
  unsigned index = 0;
  std::string address;
  std::string type;
  // Empty if it is on none of the kernel's interfaces.
  std::string interface;
};

struct Port {
  unsigned number = 0;
  std::string state;
  std::string link_layer;
  std::uint32_t mtu = 0;
  std::vector<Gid> gids;
};

struct DeviceSummary {
  std::string name;
  bool is_soft = false;
  // Of the soft device.
  std::string link;
  // Why it cannot be opened, as "cause; remedy". Then nothing below is known.
  std::string failure;
  std::vector<Port> ports;
  std::vector<std::pair<std::string, std::uint64_t>> limits;
};

std::vector<DeviceSummary> survey_devices();

struct Finding {
  enum class Level { ok, slow, blocked };

  std::string topic;
  Level level = Level::ok;
  std::string detail;
  std::string fix;
};

// What would slow or block this host, with the settings in the environment.
std::vector<Finding> check_host(const std::vector<DeviceSummary>& devices);

// The device and address that a program gets by default, or nothing.
std::pair<std::string, std::string> default_choice();

}  // namespace verbline::tools::info
