#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <verbline/status.hpp>

namespace verbline {
inline namespace v1 {
namespace detail {

struct Internals;
struct DeviceState;

// The base of every handle: move-only for the user, shared with the handles that depend on it.
template <typename State>
class Handle {
 public:
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&&) noexcept = default;

 protected:
  explicit Handle(std::shared_ptr<State> state) noexcept : state_(std::move(state)) {}
  ~Handle() = default;

  std::shared_ptr<State> state_;

  friend Internals;
};

}  // namespace detail

struct DeviceOptions {
  // As `verbline info` lists it. By default a real NIC if one is active, else the soft device.
  std::string name{};
  // A peer's name or address, or one of this host's: picks the device and address that reach it.
  std::string toward{};
  // From 1. By default the first active port.
  std::uint8_t port = 0;
  // By default the first RoCE v2 address, IPv4 before IPv6.
  std::optional<unsigned> gid_index{};
  // From `verbline keygen`: encrypts all of this process's traffic, and hides real NICs from it.
  // It must be given before the soft device first opens, and then holds for good.
  std::string key_file{};
};

// One port of an RDMA device, with a protection domain. Safe to share between threads.
class VERBLINE_API Device : public detail::Handle<detail::DeviceState> {
 public:
  static Device open(const DeviceOptions& options = {});

  const std::string& name() const noexcept;
  bool is_soft() const noexcept;
  std::uint8_t port() const noexcept;
  unsigned gid_index() const noexcept;
  // The GID as text, which on RoCE is an IP address.
  const std::string& address() const noexcept;
  // The most payload in one packet, and so in one datagram.
  std::uint32_t mtu() const noexcept;

  ibv_context* native() const noexcept;
  ibv_pd* native_domain() const noexcept;

 private:
  using Handle::Handle;
};

}  // namespace v1
}  // namespace verbline
