#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "transport/management.hpp"

namespace verbline::cm {

// The mailbox of a service on one local address.
Mailbox service_mailbox(std::uint64_t service_id, const Address& local);
// The mailbox that a process holds for as long as it lives.
Mailbox process_mailbox(std::uint64_t guid);
Mailbox port_range_mailbox(unsigned range);

// A share in a mailbox. The mailbox is released with its last share.
using Claim = std::shared_ptr<const Mailbox>;

// Lets several owners in one process hold the same mailbox. Outlives every Claim.
class Claims {
 public:
  explicit Claims(ManagementPort& port) : port_(port) {}

  // Empty if another process has it.
  Claim take(Mailbox mailbox);

 private:
  ManagementPort& port_;
  std::unordered_map<Mailbox, Claim::weak_type> held_;
};

}  // namespace verbline::cm
