#include "link/switch/channel.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/failure.hpp"

namespace verbline::switching {
namespace {

using udp::system_call;

constexpr std::size_t max_name_size = 64;
constexpr int wake_ups_per_read = 16;

// A message of one byte, with room for one descriptor.
struct Carrier {
  char byte = 0;
  iovec piece{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

void Unmap::operator()(Channel* channel) const { munmap(channel, sizeof(Channel)); }

Descriptor make_channel_memory() {
  Descriptor memory(memfd_create("verbline-switch", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ftruncate(memory.get(), sizeof(Channel)) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    const int error = errno;
    throw Failure(error, "cannot make memory to share with the switch: {}; raise ulimit -n and -f",
                  udp::error_text(error));
  }
  return memory;
}

ChannelMap map_channel(int memory) {
  struct stat status{};
  if (fcntl(memory, F_GET_SEALS) < 0 || (fcntl(memory, F_GET_SEALS) & F_SEAL_SHRINK) == 0 ||
      fstat(memory, &status) != 0 || status.st_size != sizeof(Channel)) {
    return nullptr;
  }
  void* const start = mmap(nullptr, sizeof(Channel), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  return ChannelMap(start == MAP_FAILED ? nullptr : static_cast<Channel*>(start));
}

udp::AbstractName socket_name(std::string_view name, uid_t user) {
  if (name.empty() || name.size() > max_name_size) {
    throw Failure(EINVAL, "a switch's name has {} characters; use 1 to {}", name.size(),
                  max_name_size);
  }
  return udp::AbstractName(fmt::format("verbline/switch/1/{}/{}", user, name));
}

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

bool send_descriptor(int socket, int descriptor) {
  Carrier carrier;
  cmsghdr* const header = CMSG_FIRSTHDR(&carrier.message);
  header->cmsg_len = CMSG_LEN(sizeof descriptor);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  return system_call(SYS_sendmsg, socket, &carrier.message, MSG_NOSIGNAL) == 1;
}

Descriptor receive_descriptor(int socket) {
  Carrier carrier;
  if (system_call(SYS_recvmsg, socket, &carrier.message, MSG_CMSG_CLOEXEC) < 0) return {};
  const cmsghdr* const header = CMSG_FIRSTHDR(&carrier.message);
  int descriptor = -1;
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS &&
      header->cmsg_len == CMSG_LEN(sizeof descriptor)) {
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  }
  return Descriptor(descriptor);
}

void wake(int socket) { system_call(SYS_sendto, socket, "", 1L, MSG_NOSIGNAL, nullptr, 0); }

bool take_wake_ups(int socket) {
  for (int i = 0; i < wake_ups_per_read; ++i) {
    char byte = 0;
    const long result = system_call(SYS_recvfrom, socket, &byte, 1L, 0, nullptr, nullptr);
    if (result <= 0) return result == -EAGAIN;
  }
  return true;
}

}  // namespace verbline::switching
