#include "link/udp/mailboxes.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "link/local_ipc.hpp"
#include "wire/sealed.hpp"

namespace verbline::udp {
namespace {

constexpr std::size_t letters_per_burst = 32;
constexpr std::size_t max_letter_size = wire::max_packet_size;
constexpr std::size_t max_connections = 16;
constexpr int wanted_send_buffer = 2 << 20;

// Goes ahead of the packet. The version in name_prefix() covers its layout.
struct Label {
  Route route;
  std::uint16_t source_port;
  std::uint16_t misdirected;
};

long transfer(long call, int socket, Label& label, const std::uint8_t* bytes, std::size_t size) {
  std::array pieces{iovec{&label, sizeof label}, iovec{const_cast<std::uint8_t*>(bytes), size}};
  msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  return system_call(call, socket, &message, MSG_NOSIGNAL);
}

}  // namespace

Mailboxes::Mailboxes(Poller& poller)
    : poller_(poller),
      prefix_(name_prefix()),
      user_(geteuid()),
      buffer_(std::make_unique_for_overwrite<std::uint8_t[]>(letters_per_burst * max_letter_size)) {
}

bool Mailboxes::claim(Mailbox mailbox) {
  Descriptor listener = open_socket(AF_UNIX, SOCK_SEQPACKET);
  int error = listener ? name_of(mailbox).bind(listener.get()) : errno;
  if (error == EADDRINUSE) return false;
  if (error == 0) {
    move_aside(listener);
    // A connection that cannot be accepted for want of a descriptor must not keep us awake.
    if (system_call(SYS_listen, listener.get(), SOMAXCONN) != 0 ||
        !poller_.add(listener.get(), Poller::Trigger::on_arrival)) {
      error = errno;
    }
  }
  if (error != 0) {
    throw Failure(error, "cannot open a Unix socket: {}; raise ulimit -n", error_text(error));
  }
  claimed_.emplace(mailbox, std::move(listener));
  return true;
}

void Mailboxes::release(Mailbox mailbox) {
  const auto found = claimed_.find(mailbox);
  if (found == claimed_.end()) return;
  poller_.remove(found->second.get());
  claimed_.erase(found);
  std::erase_if(incoming_, [&](const Incoming& incoming) {
    if (incoming.mailbox == mailbox) poller_.remove(incoming.socket.get());
    return incoming.mailbox == mailbox;
  });
}

Mailboxes::Outcome Mailboxes::post(Mailbox mailbox, const Letter& letter) {
  const InPacket& packet = letter.packet;
  if (claimed_.contains(mailbox) || packet.bytes.size() > max_letter_size) return Outcome::no_owner;
  Label label{packet.route, packet.source_port, letter.misdirected};
  // A kept connection may lead to an earlier owner.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (const Outcome outcome = connect(mailbox); outcome != Outcome::sent) return outcome;
    const long result = transfer(SYS_sendmsg, outgoing_[mailbox].get(), label, packet.bytes.data(),
                                 packet.bytes.size());
    if (result >= 0) return Outcome::sent;
    if (result == -EAGAIN || result == -ENOBUFS || result == -ENOMEM) return Outcome::full;
    outgoing_.erase(mailbox);
  }
  return Outcome::no_owner;
}

std::span<const Letter> Mailboxes::collect(std::span<const int> readable) {
  letters_.clear();
  const auto is_readable = [readable](const Descriptor& socket) {
    return std::ranges::find(readable, socket.get()) != readable.end();
  };
  const std::size_t established = incoming_.size();
  for (const auto& [mailbox, listener] : claimed_) {
    if (is_readable(listener)) accept_all(mailbox, listener.get());
  }
  for (std::size_t i = 0; i < incoming_.size(); ++i) {
    Descriptor& socket = incoming_[i].socket;
    if ((i >= established || is_readable(socket)) && !read(socket.get())) {
      poller_.remove(socket.get());
      socket.reset();
    }
  }
  std::erase_if(incoming_, [](const Incoming& incoming) { return !incoming.socket; });
  return letters_;
}

AbstractName Mailboxes::name_of(Mailbox mailbox) const {
  return AbstractName(fmt::format("{}mailbox/{:x}", prefix_, mailbox));
}

Mailboxes::Outcome Mailboxes::connect(Mailbox mailbox) {
  if (outgoing_.contains(mailbox)) return Outcome::sent;
  if (outgoing_.size() == max_connections) close_connections();
  Descriptor socket = open_socket(AF_UNIX, SOCK_SEQPACKET);
  if (!socket) return Outcome::full;
  const int error = name_of(mailbox).connect(socket.get());
  // Only a refusal shows that the owner has gone, for which its connections are closed.
  if (error != 0 && error != ECONNREFUSED) return Outcome::full;
  if (error != 0 || !peer_is(socket.get(), user_)) return Outcome::no_owner;
  set_option(socket.get(), SOL_SOCKET, SO_SNDBUF, wanted_send_buffer);
  move_aside(socket);
  outgoing_.emplace(mailbox, std::move(socket));
  return Outcome::sent;
}

void Mailboxes::accept_all(Mailbox mailbox, int listener) {
  for (int i = 0; i <= SOMAXCONN; ++i) {
    Descriptor socket(static_cast<int>(
        syscall(SYS_accept4, listener, nullptr, nullptr, int{SOCK_NONBLOCK} | int{SOCK_CLOEXEC})));
    if (!socket) return;
    if (peer_is(socket.get(), user_) &&
        (move_aside(socket) || incoming_.size() < max_connections) && poller_.add(socket.get())) {
      incoming_.push_back({std::move(socket), mailbox});
    }
  }
}

bool Mailboxes::read(int socket) {
  while (letters_.size() < letters_per_burst) {
    std::uint8_t* const bytes = &buffer_[letters_.size() * max_letter_size];
    Label label{};
    const long size = transfer(SYS_recvmsg, socket, label, bytes, max_letter_size);
    if (size == -EAGAIN) break;
    if (size < static_cast<long>(sizeof label + wire::bth_size)) return false;
    letters_.push_back({{.route = label.route,
                         .bytes = {bytes, size - sizeof label},
                         .source_port = label.source_port,
                         .forwarded = true},
                        label.misdirected != 0});
  }
  return true;
}

}  // namespace verbline::udp
