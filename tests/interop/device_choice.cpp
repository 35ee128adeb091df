// usage: device_choice OWN_ADDRESS PEER_ADDRESS
// Prints on one line the devices that rdma_cm picks, over many tries, for binding to the first
// address and for reaching the second. Half of the tries run with every device open that will open.
#include <rdma/rdma_cma.h>

#include <cstdio>
#include <set>
#include <vector>

#include "support.hpp"

namespace interop {
namespace {

void add_choices(std::set<std::string>& names, sockaddr* own_address, sockaddr* peer_address) {
  for (int attempt = 0; attempt < 30; ++attempt) {
    rdma_cm_id* id = nullptr;
    call(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    const auto owner = own(id, rdma_destroy_id, "rdma_create_id");
    if (attempt % 3 == 0) {
      call(rdma_bind_addr(id, own_address), "rdma_bind_addr");
    } else {
      sockaddr* const source = attempt % 3 == 1 ? own_address : nullptr;
      call(rdma_resolve_addr(id, source, peer_address, 10'000), "rdma_resolve_addr");
    }
    names.insert(id->verbs != nullptr ? ibv_get_device_name(id->verbs->device) : "none");
  }
}

std::vector<std::shared_ptr<ibv_context>> open_every_device() {
  std::vector<std::shared_ptr<ibv_context>> contexts;
  const auto list = own(ibv_get_device_list(nullptr), ibv_free_device_list, "listing devices");
  for (ibv_device** device = list.get(); *device != nullptr; ++device) {
    if (ibv_context* context = ibv_open_device(*device)) {
      contexts.emplace_back(context, ibv_close_device);
    }
  }
  return contexts;
}

}  // namespace
}  // namespace interop

int main(int count, char** arguments) try {
  using namespace interop;
  require(count == 3, "usage: device_choice OWN_ADDRESS PEER_ADDRESS");
  const auto own_address = parse_address(arguments[1]);
  const auto peer_address = parse_address(arguments[2]);
  std::set<std::string> names;
  add_choices(names, own_address->ai_addr, peer_address->ai_addr);
  const auto contexts = open_every_device();
  add_choices(names, own_address->ai_addr, peer_address->ai_addr);
  std::printf("chosen:");
  for (const std::string& name : names) std::printf(" %s", name.c_str());
  std::puts("");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
