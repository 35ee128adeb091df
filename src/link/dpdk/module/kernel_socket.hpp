#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace verbline::dpdk {

// What the af_packet and af_xdp drivers leave undone: a descriptor to sleep on, the carrier of the
// kernel's interface, and its multicast filter.
class KernelSocket {
 public:
  // `data` is the driver's socket, or -1.
  KernelSocket(std::string interface, int data);

  int descriptor() const { return data_; }
  bool has_carrier() const;
  // Frames that found the packet ring full since the last call.
  unsigned take_overflows() const;
  void accept_multicast() const;

 private:
  std::string interface_;
  int data_;
  Descriptor control_;
};

}  // namespace verbline::dpdk
