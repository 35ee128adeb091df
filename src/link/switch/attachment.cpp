#include "link/switch/attachment.hpp"

#include <poll.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/failure.hpp"
#include "base/log.hpp"

namespace verbline::switching {
namespace {

constexpr Duration retry_pause = 20ms;
constexpr std::time_t welcome_seconds = 10;

bool becomes_readable(int socket) {
  pollfd waiting{socket, POLLIN};
  timespec left{welcome_seconds};
  long result = -EINTR;
  // The system call itself counts the time down.
  while (result == -EINTR) result = system_call(SYS_ppoll, &waiting, 1L, &left, nullptr, 0L);
  return result > 0;
}

}  // namespace

Attachment::Attachment(std::string_view name, Poller& poller)
    : name_(name),
      socket_name_(socket_name(name, geteuid())),
      poller_(poller),
      memory_(make_channel_memory()),
      channel_(map_channel(memory_.get())) {
  const int error = channel_ ? connect() : ENOMEM;
  if (error == ECONNREFUSED) {
    throw Failure(error,
                  "no switch named '{0}' serves user {1} in this network namespace; start one with "
                  "'verbline switch {0} --user {1} --addr ... --dpdk ...'",
                  name_, geteuid());
  }
  if (error == EPERM) {
    throw Failure(error, "another user runs the switch named '{}'; give yours another name", name_);
  }
  if (error != 0) {
    throw Failure(error, "cannot attach to switch '{}': {}; check it, and ulimit -n", name_,
                  error_text(error));
  }
  if (!becomes_readable(socket_.get()) || !read_welcome(welcome_)) {
    throw Failure(ECONNREFUSED,
                  "switch '{}' does not take this client; see that it is running, "
                  "and what its log says",
                  name_);
  }
  attached_ = true;
}

std::vector<InterfaceAddress> Attachment::addresses() const {
  return {welcome_.addresses.begin(), welcome_.addresses.begin() + welcome_.address_count};
}

void Attachment::poll(std::span<const int> readable, Instant now) {
  if (now >= next_attempt_) {
    next_attempt_ = connect() == 0 ? never : now + retry_pause;
    return;
  }
  if (!socket_ || std::ranges::find(readable, socket_.get()) == readable.end()) return;
  if (attached_ ? take_wake_ups(socket_.get()) : resume()) return;

  if (std::exchange(attached_, false)) {
    log::error("switch '{}' has gone; start it again, and this process will attach", name_);
  }
  poller_.remove(socket_.get());
  socket_.reset();
  next_attempt_ = now + retry_pause;
}

int Attachment::connect() {
  Descriptor socket = open_socket(AF_UNIX, SOCK_SEQPACKET);
  if (!socket) return errno;
  if (const int error = socket_name_.connect(socket.get()); error != 0) return error;
  const auto peer = peer_of(socket.get());
  if (!peer || (peer->uid != 0 && peer->uid != geteuid())) return EPERM;
  if (!send_descriptor(socket.get(), memory_.get()) || !poller_.add(socket.get())) return errno;
  socket_ = std::move(socket);
  return 0;
}

bool Attachment::read_welcome(Welcome& welcome) const {
  const long size =
      system_call(SYS_recvfrom, socket_.get(), &welcome, sizeof welcome, 0, nullptr, nullptr);
  return size == sizeof welcome && welcome.address_count <= Welcome::max_addresses;
}

bool Attachment::resume() {
  Welcome now;
  if (!read_welcome(now)) return false;
  const auto is_kept = [&now](const InterfaceAddress& own) {
    return std::ranges::count(now.addresses, own.address, &InterfaceAddress::address) > 0;
  };
  if (now.mtu < welcome_.mtu || !std::ranges::all_of(addresses(), is_kept)) {
    log::error("switch '{}' is back without its old addresses or MTU; start it as before", name_);
  }
  log::info("attached to switch '{}' again", name_);
  attached_ = true;
  return true;
}

}  // namespace verbline::switching
