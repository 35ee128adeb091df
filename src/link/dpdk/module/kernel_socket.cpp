#include "link/dpdk/module/kernel_socket.hpp"

#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <utility>

namespace verbline::dpdk {

KernelSocket::KernelSocket(std::string interface, int data)
    : interface_(std::move(interface)),
      data_(data),
      control_(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  // Once this runs out, the af_packet driver leaves frames unsent in its ring, or even blocks.
  const int send_buffer = 16 << 20;
  if (setsockopt(data_, SOL_SOCKET, SO_SNDBUFFORCE, &send_buffer, sizeof send_buffer) != 0) {
    setsockopt(data_, SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof send_buffer);
  }
}

bool KernelSocket::has_carrier() const {
  // An interface that goes down leaves an error, which would wake every poll until it is read.
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(data_, SOL_SOCKET, SO_ERROR, &error, &size);
  ifreq request{};
  interface_.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(control_.get(), SIOCGIFFLAGS, &request) == 0 &&
         (request.ifr_flags & IFF_RUNNING) != 0;
}

unsigned KernelSocket::take_overflows() const {
  tpacket_stats statistics{};
  socklen_t size = sizeof statistics;
  getsockopt(data_, SOL_PACKET, PACKET_STATISTICS, &statistics, &size);
  return statistics.tp_drops;
}

// The kernel undoes it when the socket closes.
void KernelSocket::accept_multicast() const {
  const packet_mreq request{.mr_ifindex = static_cast<int>(if_nametoindex(interface_.c_str())),
                            .mr_type = PACKET_MR_ALLMULTI};
  setsockopt(control_.get(), SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request, sizeof request);
}

}  // namespace verbline::dpdk
