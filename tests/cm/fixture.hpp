#pragma once

#include <gtest/gtest.h>

#include "cm/network.hpp"

// A client and a listening server, in virtual time.
namespace verbline::cm::test {

using Events = std::vector<rdma_cm_event_type>;
inline constexpr auto response = RDMA_CM_EVENT_CONNECT_RESPONSE;
inline constexpr auto established = RDMA_CM_EVENT_ESTABLISHED;
inline constexpr auto rejected = RDMA_CM_EVENT_REJECTED;
inline constexpr auto unreachable = RDMA_CM_EVENT_UNREACHABLE;
inline constexpr auto disconnected = RDMA_CM_EVENT_DISCONNECTED;
inline constexpr auto time_wait_exit = RDMA_CM_EVENT_TIMEWAIT_EXIT;
inline constexpr std::uint16_t port = 7471;

inline std::function<bool(const Datagram&)> first(Kind kind, int count = 1) {
  return [=](const Datagram& datagram) mutable {
    return datagram.message().kind == kind && count-- > 0;
  };
}

class Cm : public testing::Test {
 protected:
  Cm() { server.serve(port); }

  // Each runs the handshake one step further than the one before.
  void request() {
    active = &client.connect(server, port, {.qpn = 0x111111});
    network.run_for(1ms);
    ASSERT_FALSE(server.requests.empty());
    passive = &server.requests.back();
  }
  void reply() {
    request();
    ASSERT_TRUE(passive->endpoint->accept({.kind = Kind::rep, .qpn = 0x222222}, network.now));
    network.run_for(1ms);
  }
  void connect() {
    reply();
    ASSERT_TRUE(active->endpoint->establish(network.now));
    network.run_for(1ms);
  }

  Network network;
  Process& client = network.start("192.0.2.1");
  Process& server = network.start("192.0.2.2");
  End* active = nullptr;
  End* passive = nullptr;
};

}  // namespace verbline::cm::test
