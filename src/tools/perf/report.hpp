#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tools/perf/rig.hpp"

namespace verbline::tools::perf {

enum class Format { text, json, csv };

// What an end says of itself.
struct Identity {
  std::string device;
  // Empty for a real device.
  std::string link;
  std::string address;
};

struct Setting {
  const Plan& plan;
  std::uint32_t path_mtu = 0;
  Identity client;
  Identity server;
};

// Prints each size's result as it comes, except that JSON is one document at the end.
class Report {
 public:
  static std::unique_ptr<Report> start(Format format, bool gigabits, const Setting& setting);

  virtual ~Report() = default;
  virtual void add(std::uint64_t size, const Tally& client, const Tally& server) = 0;
  virtual void finish(bool interrupted) = 0;
};

}  // namespace verbline::tools::perf
