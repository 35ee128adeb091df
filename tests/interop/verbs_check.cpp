// Runs each operation between two devices and checks every byte, with plain libibverbs.
#include <netinet/tcp.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "operations.hpp"

namespace interop {
namespace {

constexpr const char* usage =
    "usage: verbs_check all|reliable 1024|4096 ADDRESS ROLE\n"
    "  all needs a path with no loss. The number is the path MTU.\n"
    "  ADDRESS is the device's; ADDRESS@DEVICE chooses among several. ROLE is one of:\n"
    "    serve HOST PORT  answer the client that comes to this TCP port\n"
    "    ask HOST PORT    be that client\n"
    "    both ADDRESS     be the client, and the server too, on the device with this address\n";

struct Plan {
  bool reliable_only;
  ibv_mtu mtu;
};

int tcp_connection(bool is_client, const char* host, const char* port) {
  const auto address = parse_address(host, port);
  const int first = socket(address->ai_family, SOCK_STREAM, 0);
  const int on = 1;
  call(setsockopt(first, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  if (is_client) {
    call(connect(first, address->ai_addr, address->ai_addrlen), "connect");
    return first;
  }
  call(bind(first, address->ai_addr, address->ai_addrlen), "bind");
  call(listen(first, 1), "listen");
  return accept(first, nullptr, nullptr);
}

bool run_end(Plan plan, const char* address, bool is_client, const std::function<int()>& meet) {
  int control = -1;
  try {
    control = meet();
    End end(address, control, plan.mtu, buffer_size);
    Operations operations(end, is_client);
    operations.check_reliable();
    if (!plan.reliable_only) {
      operations.check_unreliable();
      operations.check_refusal();
    }
    return true;
  } catch (const std::exception& error) {
    std::printf("FAILED on the %s: %s\n", is_client ? "client" : "server", error.what());
    shutdown(control, SHUT_RDWR);
    return false;
  }
}

bool run_both(Plan plan, const char* client_address, const char* server_address) {
  std::array<int, 2> control{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, control.data()) != 0) return false;
  bool served = false;
  std::thread server(
      [&] { served = run_end(plan, server_address, false, [&] { return control[0]; }); });
  const bool asked = run_end(plan, client_address, true, [&] { return control[1]; });
  server.join();
  return asked && served;
}

}  // namespace
}  // namespace interop

int main(int count, char** arguments) {
  using namespace interop;
  const auto is = [&](int index, std::string_view word) { return arguments[index] == word; };
  const bool both = count == 6 && is(4, "both");
  const bool one = count == 7 && (is(4, "serve") || is(4, "ask"));
  if (!(both || one) || !(is(1, "all") || is(1, "reliable")) || !(is(2, "1024") || is(2, "4096"))) {
    std::fputs(usage, stderr);
    return 2;
  }
  setlinebuf(stdout);
  const Plan plan{is(1, "reliable"), is(2, "1024") ? IBV_MTU_1024 : IBV_MTU_4096};
  const bool is_client = is(4, "ask");
  const auto meet = [&] { return tcp_connection(is_client, arguments[5], arguments[6]); };
  const bool passed = both ? run_both(plan, arguments[3], arguments[5])
                           : run_end(plan, arguments[3], is_client, meet);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
