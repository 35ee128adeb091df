#include "link/ethernet/groups.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "base/failure.hpp"
#include "link/ethernet/discovery.hpp"

namespace verbline::ethernet {
namespace {

constexpr Duration report_period = 30s;
constexpr int reports_per_poll = 32;

constexpr Address ipv4_routers{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 224, 0, 0, 2}};
constexpr Address ipv6_routers{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}};

void send_igmp(Interface& interface, const Address& group, const Address& local, bool member) {
  static constexpr std::array<std::uint8_t, 4> router_alert{0x94, 4, 0, 0};
  std::array<std::uint8_t, 8> message{static_cast<std::uint8_t>(member ? 0x16 : 0x17)};
  copy_bytes(group.raw(), &message[4]);
  ip::write_checksum(message, 2);

  const Route route{.source = local, .destination = member ? group : ipv4_routers, .hop_limit = 1};
  std::uint8_t* to =
      interface.append(interface.header_to(mac_of_group(route.destination), Type::ipv4),
                       ip::v4_header_size + router_alert.size() + message.size());
  if (to == nullptr) return;
  to = ip::write_header(route, ip::Protocol::igmp, message.size(), to, router_alert);
  copy_bytes(message, to);
}

// Listeners report from a link-local address; this is the one that the Ethernet address implies.
Address link_local_of(const Mac& mac) {
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, static_cast<std::uint8_t>(mac[0] ^ 2), mac[1], mac[2],
           0xff, 0xfe, mac[3], mac[4], mac[5]}};
}

void send_mld(Interface& interface, const Address& group, bool member) {
  static constexpr std::array<std::uint8_t, 8> router_alert{58, 0, 5, 2, 0, 0, 1, 0};
  const Route route{.source = link_local_of(interface.mac()),
                    .destination = member ? group : ipv6_routers,
                    .hop_limit = 1};
  std::array<std::uint8_t, 24> message{static_cast<std::uint8_t>(member ? 131 : 132)};
  copy_bytes(group.bytes, &message[8]);
  ip::write_checksum(message, 2,
                     ip::pseudo_header_sum(route, ip::Protocol::icmpv6, message.size()));

  const std::size_t size = router_alert.size() + message.size();
  std::uint8_t* to = interface.append(
      interface.header_to(mac_of_group(route.destination), Type::ipv6), ip::v6_header_size + size);
  if (to == nullptr) return;
  to = ip::write_header(route, ip::Protocol::hop_by_hop, size, to);
  copy_bytes(message, copy_bytes(router_alert, to));
}

bool is_query(const ip::Packet& packet) {
  constexpr std::uint8_t igmp_query = 0x11;
  constexpr std::uint8_t mld_query = 130;
  const Bytes bytes = packet.payload;
  if (bytes.size() < 8) return false;
  if (packet.route.destination.is_ipv4()) {
    return packet.protocol == ip::Protocol::igmp && bytes[0] == igmp_query;
  }
  const std::size_t options_size = 8 * (bytes[1] + std::size_t{1});
  return packet.protocol == ip::Protocol::hop_by_hop &&
         ip::Protocol{bytes[0]} == ip::Protocol::icmpv6 && options_size < bytes.size() &&
         bytes[options_size] == mld_query;
}

}  // namespace

Groups::Groups(Interface& interface) : interface_(interface) {
  for (const InterfaceAddress& own : interface.config().addresses) {
    if (own.address.is_ipv4()) continue;
    groups_[all_nodes] = groups_[solicited_node_group(own.address)] = {own.address, 1};
  }
  update_filter();
}

void Groups::join(const Address& group, const Address& local) {
  if (!group.is_multicast() || group.is_ipv4() != local.is_ipv4()) {
    throw Failure(EINVAL, "{} is no multicast group for {}; join a group of the same IP version",
                  group.to_string(), local.to_string());
  }
  if (groups_.size() == max_groups && !contains(group)) {
    throw Failure(ENOMEM, "the port is in {} multicast groups already; leave some", max_groups);
  }
  // So that nothing can fail once the group is entered, nor when it is left.
  if (filter_.capacity() <= groups_.size()) filter_.reserve(2 * groups_.size() + 1);
  if (groups_.try_emplace(group, Membership{local}).first->second.joins++ > 0) return;
  update_filter();
  report(group, local, true);
}

void Groups::leave(const Address& group) {
  const auto found = groups_.find(group);
  if (found == groups_.end() || --found->second.joins > 0) return;
  report(group, found->second.local, false);
  groups_.erase(found);
  update_filter();
}

bool Groups::answer(const ip::Packet& packet) {
  const auto found = groups_.find(packet.route.destination);
  if (found == groups_.end() || !is_query(packet)) return false;
  report(found->first, found->second.local, true);
  return true;
}

void Groups::poll(Instant now) {
  if (now < deadline_) return;
  auto next = groups_.upper_bound(last_reported_);
  for (int i = 0; i < reports_per_poll && next != groups_.end(); ++i, ++next) {
    report(next->first, next->second.local, true);
    last_reported_ = next->first;
  }
  if (next == groups_.end()) last_reported_ = {};
  deadline_ = now + (next == groups_.end() ? report_period : Duration(1ms));
}

void Groups::report(const Address& group, const Address& local, bool member) {
  if (group.is_ipv4()) {
    send_igmp(interface_, group, local, member);
  } else if (group != all_nodes) {
    send_mld(interface_, group, member);
  }
}

void Groups::update_filter() {
  filter_.clear();
  for (const auto& entry : groups_) filter_.push_back(mac_of_group(entry.first));
  interface_.port().accept_groups(filter_);
}

}  // namespace verbline::ethernet
