#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "link/link.hpp"
#include "link/system.hpp"

namespace verbline::udp {

// A packet that another process passed on.
struct Letter {
  InPacket packet;
  // The kernel should have steered it here in the first place.
  bool misdirected = false;
};

// The mailboxes that the processes of one user share in a network namespace. Each is a listening
// socket with an abstract name. Both ends of a connection check the other's user.
class Mailboxes {
 public:
  explicit Mailboxes(Poller& poller);

  // Throws Failure if it has no descriptor.
  bool claim(Mailbox mailbox);
  void release(Mailbox mailbox);

  enum class Outcome { sent, full, no_owner };
  Outcome post(Mailbox mailbox, const Letter& letter);

  // Reads whichever of these descriptors are its own. Valid until the next call.
  std::span<const Letter> collect(std::span<const int> readable);

  // Connections for posting last only a moment, so that few descriptors stay in use.
  bool has_connections() const { return !outgoing_.empty(); }
  void close_connections() { outgoing_.clear(); }

 private:
  struct Incoming {
    Descriptor socket;
    Mailbox mailbox;
  };

  AbstractName name_of(Mailbox mailbox) const;
  Outcome connect(Mailbox mailbox);
  void accept_all(Mailbox mailbox, int listener);
  // False once the other end has gone.
  bool read(int socket);

  Poller& poller_;
  std::string prefix_;
  uid_t user_;
  std::map<Mailbox, Descriptor> claimed_;
  // Oldest first, which keeps one sender's letters in order.
  std::vector<Incoming> incoming_;
  std::map<Mailbox, Descriptor> outgoing_;
  std::unique_ptr<std::uint8_t[]> buffer_;
  std::vector<Letter> letters_;
};

}  // namespace verbline::udp
