// Uses verbs in NCCL's manner. It links no RDMA library, picks its GID by sysfs, and the sender
// spins on memory until the receiver writes there that it is ready.
// usage: dlopen_check 0|1 FOLDER
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "checking.hpp"

namespace verbline::testing {
namespace {

constexpr std::array<std::uint32_t, 4> sizes = {1, 4096, 100003, 1 << 20};

template <typename T>
T* made(T* object, const char* what) {
  require(object != nullptr, std::string("no ") + what);
  return object;
}

void* symbol(const char* name, const char* version) {
  static void* const library = made(dlopen("libibverbs.so", RTLD_NOW), "libibverbs");
  return made(dlvsym(library, name, version), name);
}

#define VERB(name, version) (reinterpret_cast<decltype(name)*>(symbol(#name, "IBVERBS_" version)))

struct Shared {
  // Of the message that the receiver is ready for.
  std::uint32_t wanted_size;
  std::array<std::uint8_t, sizes.back()> data;
};

struct Card {
  ibv_gid gid;
  std::uint64_t shared;
  std::uint32_t rkey;
  std::uint32_t qpn;
};

int roce_v2_index(const std::string& device) {
  const std::string types = "/sys/class/infiniband/" + device + "/ports/1/gid_attrs/types/";
  for (int index = 0;; ++index) {
    std::ifstream file(types + std::to_string(index));
    std::string type;
    require(static_cast<bool>(std::getline(file, type)), "no RoCE v2 GID in " + types);
    if (type == "RoCE v2") return index;
  }
}

class Connection {
 public:
  Connection(int rank, const std::string& folder, Shared& shared) {
    ibv_device* device = made(*made(VERB(ibv_get_device_list, "1.1")(nullptr), "list"), "device");
    ibv_context* context = made(VERB(ibv_open_device, "1.1")(device), "context");
    ibv_pd* pd = made(VERB(ibv_alloc_pd, "1.1")(context), "domain");
    const auto start = reinterpret_cast<std::uint64_t>(&shared);
    constexpr unsigned access =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING;
    mr_ = made(VERB(ibv_reg_mr_iova2, "1.8")(pd, &shared, sizeof shared, start, access), "region");
    cq_ = made(VERB(ibv_create_cq, "1.1")(context, 16, nullptr, nullptr, 0), "CQ");
    ibv_qp_init_attr shape{
        .send_cq = cq_, .recv_cq = cq_, .cap = {8, 8, 1, 1, 64}, .qp_type = IBV_QPT_RC};
    qp_ = made(VERB(ibv_create_qp, "1.1")(pd, &shape), "QP");

    const int gid_index = roce_v2_index(VERB(ibv_get_device_name, "1.1")(device));
    Card own{.shared = start, .rkey = mr_->rkey, .qpn = qp_->qp_num};
    require(VERB(ibv_query_gid, "1.1")(context, 1, gid_index, &own.gid) == 0, "ibv_query_gid");
    const Bytes card =
        exchange_files(folder + "/card", rank, bytes_at(&own, sizeof own), sched_yield);
    std::memcpy(&peer_, card.data(), sizeof peer_);
    connect(gid_index);
    exchange_files(folder + "/connected", rank, {}, sched_yield);
  }

  // To the same place in the peer's Shared.
  void write(const void* from, std::uint32_t size, ibv_wr_opcode opcode, unsigned flags) {
    ibv_sge piece{reinterpret_cast<std::uint64_t>(from), size, mr_->lkey};
    ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    request.imm_data = size;
    request.wr.rdma = {peer_.shared + piece.addr - reinterpret_cast<std::uint64_t>(mr_->addr),
                       peer_.rkey};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(qp_, &request, &refused) == 0, "ibv_post_send");
  }

  void post_empty_receive() {
    ibv_recv_wr request{};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp_, &request, &refused) == 0, "ibv_post_recv");
  }

  ibv_wc completion() {
    ibv_wc done{};
    while (ibv_poll_cq(cq_, 1, &done) == 0) sched_yield();
    require(done.status == IBV_WC_SUCCESS, "completion status " + std::to_string(done.status));
    return done;
  }

 private:
  void connect(int gid_index) {
    ibv_qp_attr to{.path_mtu = IBV_MTU_1024,
                   .dest_qp_num = peer_.qpn,
                   .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                   .max_rd_atomic = 1,
                   .max_dest_rd_atomic = 1,
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 20,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
    to.ah_attr = {.grh = {.dgid = peer_.gid,
                          .sgid_index = static_cast<std::uint8_t>(gid_index),
                          .hop_limit = 255},
                  .is_global = 1,
                  .port_num = 1};
    const auto enter = [&](ibv_qp_state state, int fields) {
      to.qp_state = state;
      require(VERB(ibv_modify_qp, "1.1")(qp_, &to, IBV_QP_STATE | fields) == 0, "ibv_modify_qp");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_mr* mr_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  Card peer_{};
};

void send(Connection& connection, Shared& shared, std::uint32_t size) {
  while (std::atomic_ref(shared.wanted_size).load() != size) sched_yield();
  std::ranges::copy(pattern(size, 0), shared.data.begin());
  connection.write(shared.data.data(), size, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_SEND_SIGNALED);
  connection.completion();
}

void receive(Connection& connection, Shared& shared, std::uint32_t size) {
  connection.post_empty_receive();
  shared.wanted_size = size;
  connection.write(&shared.wanted_size, sizeof size, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE);
  require(connection.completion().imm_data == size, "the immediate data");
  require_pattern({shared.data.data(), size}, 0, "a write");
}

}  // namespace
}  // namespace verbline::testing

int main(int argc, char** argv) {
  using namespace verbline::testing;
  require(argc == 3, "usage: dlopen_check 0|1 FOLDER");
  const int rank = std::stoi(argv[1]);
  static Shared shared;
  Connection connection(rank, argv[2], shared);
  for (const std::uint32_t size : sizes) (rank == 0 ? send : receive)(connection, shared, size);
}
