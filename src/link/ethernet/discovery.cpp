#include "link/ethernet/discovery.hpp"

#include <algorithm>
#include <array>

namespace verbline::ethernet {
namespace {

// Ethernet, IPv4, their address sizes, and the high byte of the operation.
constexpr std::array<std::uint8_t, 7> arp_prefix{0, 1, 8, 0, 6, 4, 0};
constexpr std::size_t arp_size = 28;
constexpr std::uint8_t arp_request = 1;
constexpr std::uint8_t arp_reply = 2;

constexpr std::uint8_t solicitation = 135;
constexpr std::uint8_t advertisement = 136;
constexpr std::uint8_t solicited_flag = 0x40;
constexpr std::uint8_t override_flag = 0x20;
constexpr std::size_t options_offset = 24;
// No router forwards a packet with this hop limit left, so it proves that the sender is on the
// link.
constexpr std::uint8_t on_link_hops = 255;

// The option that carries the sender's Ethernet address.
std::uint8_t mac_option_of(std::uint8_t type) { return type == solicitation ? 1 : 2; }

void send_arp(Interface& interface, std::uint8_t operation, const Address& own, const Mac& mac,
              const Address& target) {
  std::uint8_t* to = interface.append(interface.header_to(mac, Type::arp), arp_size);
  if (to == nullptr) return;
  to = copy_bytes(arp_prefix, to);
  *to++ = operation;
  to = copy_bytes(interface.mac(), to);
  to = copy_bytes(own.raw(), to);
  to = copy_bytes(operation == arp_reply ? mac : Mac{}, to);
  copy_bytes(target.raw(), to);
}

void send_ipv6(Interface& interface, std::uint8_t type, std::uint8_t flags, const Address& target,
               const Mac& mac, Route route) {
  std::array<std::uint8_t, options_offset + 8> message{type, 0, 0, 0, flags};
  copy_bytes(target.bytes, &message[8]);
  message[options_offset] = mac_option_of(type);
  message[options_offset + 1] = 1;
  copy_bytes(interface.mac(), &message[options_offset + 2]);
  route.hop_limit = on_link_hops;
  interface.send_icmp(mac, route, message);
}

// Replaces `mac` if the options name one. False if they are malformed.
bool read_options(Bytes options, std::uint8_t wanted, Mac& mac) {
  while (!options.empty()) {
    const std::size_t size = options.size() < 2 ? 0 : options[1] * 8;
    if (size == 0 || size > options.size()) return false;
    if (options[0] == wanted) mac = mac_at(&options[2]);
    options = options.subspan(size);
  }
  return true;
}

std::optional<Discovery> if_from_a_host(const Discovery& message) {
  if (is_group(message.mac) || message.sender.is_multicast()) return std::nullopt;
  return message;
}

}  // namespace

std::optional<Discovery> parse_arp(Bytes payload) {
  if (payload.size() < arp_size) return std::nullopt;
  if (!std::ranges::equal(payload.first(arp_prefix.size()), arp_prefix)) return std::nullopt;
  if (payload[7] != arp_request && payload[7] != arp_reply) return std::nullopt;
  Discovery message{Address::from_ipv4(&payload[14]), mac_at(&payload[8])};
  if (payload[7] == arp_request) message.asked_for = Address::from_ipv4(&payload[24]);
  return if_from_a_host(message);
}

std::optional<Discovery> parse_neighbour_discovery(const Header& frame, const ip::Packet& packet) {
  const Bytes bytes = packet.payload;
  if (bytes.size() < options_offset || packet.route.hop_limit != on_link_hops) return std::nullopt;
  const std::uint8_t type = bytes[0];
  if ((type != solicitation && type != advertisement) || bytes[1] != 0) return std::nullopt;

  const Address target = Address::from_ipv6(&bytes[8]);
  Mac mac = frame.source;
  if (target.is_ipv4() || !read_options(bytes.subspan(options_offset), mac_option_of(type), mac)) {
    return std::nullopt;
  }
  if (type == advertisement) return if_from_a_host({target, mac});
  return if_from_a_host({packet.route.source, mac, target});
}

void solicit(Interface& interface, const Address& own, const Address& target) {
  if (target.is_ipv4()) return send_arp(interface, arp_request, own, broadcast, target);
  const Address group = solicited_node_group(target);
  send_ipv6(interface, solicitation, 0, target, mac_of_group(group), {own, group});
}

void answer(Interface& interface, const Discovery& request) {
  const Address& own = *request.asked_for;
  if (own.is_ipv4()) return send_arp(interface, arp_reply, own, request.mac, request.sender);
  if (request.sender.is_unspecified()) return announce(interface, own);
  send_ipv6(interface, advertisement, solicited_flag | override_flag, own, request.mac,
            {own, request.sender});
}

void announce(Interface& interface, const Address& own) {
  if (own.is_ipv4()) return send_arp(interface, arp_request, own, broadcast, own);
  send_ipv6(interface, advertisement, override_flag, own, mac_of_group(all_nodes),
            {own, all_nodes});
}

Address solicited_node_group(const Address& address) {
  Address group{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff}};
  std::copy_n(&address.bytes[13], 3, &group.bytes[13]);
  return group;
}

}  // namespace verbline::ethernet
