#include "link/ethernet/interface.hpp"

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/failure.hpp"

namespace verbline::ethernet {
namespace {

constexpr std::size_t max_addresses = 64;
constexpr unsigned max_vlan = 4094;

unsigned bits_in(const Address& address) { return address.is_ipv4() ? 32 : 128; }

bool covers(const InterfaceAddress& own, const Address& other) {
  if (own.address.is_ipv4() != other.is_ipv4()) return false;
  const unsigned usual_length = other.is_ipv4() ? 24 : 64;
  const unsigned length = own.prefix_length == 0 ? usual_length : own.prefix_length;
  const unsigned bits = 128 - bits_in(other) + length;
  if (std::memcmp(own.address.bytes.data(), other.bytes.data(), bits / 8) != 0) return false;
  return bits % 8 == 0 ||
         (own.address.bytes[bits / 8] ^ other.bytes[bits / 8]) >> (8 - bits % 8) == 0;
}

void require_unicast(const Address& address, const char* option) {
  if (address.is_multicast() || address.is_unspecified()) {
    throw Failure(EINVAL, "{} is not the address of a host; give {} a unicast address",
                  address.to_string(), option);
  }
}

void validate_gateway(const HostConfig& config, const Address& gateway) {
  require_unicast(gateway, "--gateway");
  const auto same_family = [&](const Address& other) {
    return other.is_ipv4() == gateway.is_ipv4();
  };
  if (std::ranges::none_of(config.addresses, same_family, &InterfaceAddress::address)) {
    throw Failure(EINVAL, "gateway {} has no address of its IP version; add one with --addr",
                  gateway.to_string());
  }
  if (std::ranges::count_if(config.gateways, same_family) > 1) {
    throw Failure(EINVAL, "there are two gateways of one IP version; give --gateway one of each");
  }
  if (std::ranges::count(config.addresses, gateway, &InterfaceAddress::address) > 0) {
    throw Failure(EINVAL, "gateway {} is this port's own address; give --gateway the router's",
                  gateway.to_string());
  }
}

}  // namespace

void validate(const HostConfig& config) {
  if (config.addresses.empty()) {
    throw Failure(EADDRNOTAVAIL,
                  "a DPDK port has no address of its own; give it one with "
                  "--addr ADDR/LEN (VERBLINE_ADDR)");
  }
  if (config.addresses.size() > max_addresses) {
    throw Failure(EINVAL, "too many addresses; give --addr at most {}", max_addresses);
  }
  for (const auto& [address, prefix_length] : config.addresses) {
    require_unicast(address, "--addr");
    if (prefix_length > bits_in(address)) {
      throw Failure(EINVAL, "the prefix of {}/{} is too long; use at most /{}", address.to_string(),
                    prefix_length, bits_in(address));
    }
  }
  for (const Address& gateway : config.gateways) validate_gateway(config, gateway);
  if (config.vlan > max_vlan) {
    throw Failure(EINVAL, "there is no VLAN {}; give --vlan 1 to {}", config.vlan, max_vlan);
  }
}

Interface::Interface(Port& port, HostConfig config, LinkCounters& counters)
    : port_(port), config_(std::move(config)), counters_(counters), mac_(port.properties().mac) {}

Address Interface::next_hop(const Address& destination) const {
  for (const Address& gateway : config_.gateways) {
    if (gateway.is_ipv4() != destination.is_ipv4() || destination.is_link_local()) continue;
    const auto on_link = [&](const InterfaceAddress& own) { return covers(own, destination); };
    if (std::ranges::none_of(config_.addresses, on_link)) return gateway;
  }
  return destination;
}

std::uint8_t* Interface::append(const Header& header, std::size_t payload_size) {
  const std::size_t size = header.size() + payload_size;
  std::uint8_t* const frame = port_.append(std::max(size, min_frame_size));
  if (frame == nullptr) {
    counters_.add(LinkCounter::drop_send_overflow);
    return nullptr;
  }
  if (size < min_frame_size) std::memset(frame, 0, min_frame_size);
  return write_header(header, frame);
}

void Interface::send_icmp(const Mac& destination, const Route& route, Bytes message) {
  const std::size_t size = ip::header_size(route.destination) + message.size();
  if (size > port_.properties().mtu) return counters_.add(LinkCounter::drop_too_big);
  std::uint8_t* to = append(header_to(destination, type_of(route.destination)), size);
  if (to == nullptr) return;

  const bool ipv4 = route.destination.is_ipv4();
  const ip::Protocol protocol = ipv4 ? ip::Protocol::icmp : ip::Protocol::icmpv6;
  to = ip::write_header(route, protocol, message.size(), to);
  copy_bytes(message, to);
  to[2] = to[3] = 0;
  ip::write_checksum({to, message.size()}, 2,
                     ipv4 ? 0 : ip::pseudo_header_sum(route, protocol, message.size()));
}

}  // namespace verbline::ethernet
