#include "cm/claims.hpp"

#include <initializer_list>

namespace verbline::cm {
namespace {

enum Family : std::uint64_t { service = 1, process, port_range };

// Processes must agree on these names, so the hash is fixed: FNV-1a. The top bit keeps them clear
// of the blocks of queue pair numbers.
Mailbox name_from(std::initializer_list<std::uint64_t> words) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::uint64_t word : words) {
    for (int shift = 0; shift < 64; shift += 8) {
      hash = (hash ^ (word >> shift & 0xff)) * 0x100000001b3;
    }
  }
  return hash | std::uint64_t{1} << 63;
}

}  // namespace

Mailbox service_mailbox(std::uint64_t service_id, const Address& local) {
  return name_from({service, service_id, load_big_endian<std::uint64_t>(local.bytes.data()),
                    load_big_endian<std::uint64_t>(&local.bytes[8])});
}

Mailbox process_mailbox(std::uint64_t guid) { return name_from({process, guid}); }

Mailbox port_range_mailbox(unsigned range) { return name_from({port_range, range}); }

Claim Claims::take(Mailbox mailbox) {
  if (const auto held = held_.find(mailbox); held != held_.end()) return held->second.lock();
  auto name = std::make_unique<Mailbox>(mailbox);
  if (!port_.claim(mailbox)) return nullptr;
  Claim claim(name.release(), [this](const Mailbox* last) {
    held_.erase(*last);
    port_.release(*last);
    delete last;
  });
  held_.emplace(mailbox, claim);
  return claim;
}

}  // namespace verbline::cm
