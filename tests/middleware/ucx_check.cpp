// Tag, put, get and atomics through UCP between two processes, with every byte checked.
// usage: ucx_check 0|1 FOLDER [ADDRESS_OF_0 PORT]
// They meet in FOLDER. With an address they connect by a listener, and without by worker address.
#include <arpa/inet.h>
#include <sched.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "checking.hpp"

namespace verbline::testing {
namespace {

// These cross UCX's inline, copied, zero-copy and rendezvous protocols.
constexpr std::array<std::size_t, 8> sizes = {1, 8, 61, 1000, 4097, 9000, 70001, 2 << 20};
constexpr ucp_request_param_t plain{};

void succeed(ucs_status_t status, const std::string& what) {
  require(status == UCS_OK, what + ": " + ucs_status_string(status));
}

class Side {
 public:
  Side(int side_rank, std::string folder) : rank(side_rank), folder_(std::move(folder)) {
    const ucp_params_t features{
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64};
    succeed(ucp_init(&features, nullptr, &context), "ucp_init");
    const ucp_worker_params_t defaults{};
    succeed(ucp_worker_create(context, &defaults, &worker_), "ucp_worker_create");
  }

  void connect_by_worker_address() {
    ucp_address_t* own = nullptr;
    std::size_t size = 0;
    succeed(ucp_worker_get_address(worker_, &own, &size), "ucp_worker_get_address");
    const Bytes other = meet("address", bytes_at(own, size));
    ucp_worker_release_address(worker_, own);
    connect({.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
             .address = reinterpret_cast<const ucp_address_t*>(other.data())});
  }

  void connect_by_listener(const sockaddr_in& address) {
    const ucs_sock_addr_t where{reinterpret_cast<const sockaddr*>(&address), sizeof address};
    if (rank == 0) return accept(where);
    meet("listening", {});
    connect({.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
             .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
             .sockaddr = where});
  }

  void wait(ucs_status_ptr_t request, const std::string& what) { succeed(outcome(request), what); }

  // Both sides send at once, and each gets the other's message.
  Bytes exchange(const Bytes& message) {
    void* sending = ucp_tag_send_nbx(endpoint, message.data(), message.size(), ++tag_, &plain);
    ucp_tag_recv_info_t info{};
    ucp_tag_message_h arrived = nullptr;
    while (!(arrived = ucp_tag_probe_nb(worker_, tag_, ~ucp_tag_t{}, 1, &info))) progress();
    Bytes answer(info.length);
    wait(ucp_tag_msg_recv_nbx(worker_, answer.data(), answer.size(), arrived, &plain), "receive");
    wait(sending, "send");
    return answer;
  }

  // Returns when all that either side has started is done.
  void settle() {
    wait(ucp_ep_flush_nbx(endpoint, &plain), "flush");
    exchange({0});
  }

  void close() {
    meet("finished", {});
    // UCX fails an endpoint that hears of the peer's closing before its own, so from here to its
    // own neither end makes progress.
    exchange_files(folder_ + "/closing", rank, {}, sched_yield);
    // The later end flushes after the other has asked to disconnect, and needs its queue pair.
    if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    wait(ucp_ep_close_nbx(endpoint, &plain), "close");
    meet("closed", {});
    if (listener_ != nullptr) ucp_listener_destroy(listener_);
    ucp_worker_destroy(worker_);
    ucp_cleanup(context);
  }

  const int rank;
  ucp_context_h context = nullptr;
  ucp_ep_h endpoint = nullptr;

 private:
  void progress() {
    if (ucp_worker_progress(worker_) == 0) sched_yield();
  }

  ucs_status_t outcome(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) progress();
    ucp_request_free(request);
    return status;
  }

  Bytes meet(const std::string& topic, const Bytes& message) {
    return exchange_files(folder_ + "/" + topic, rank, message, [this] { progress(); });
  }

  void connect(const ucp_ep_params_t& to) {
    succeed(ucp_ep_create(worker_, &to, &endpoint), "ucp_ep_create");
  }

  void accept(const ucs_sock_addr_t& where) {
    ucp_conn_request_h request = nullptr;
    const auto keep = [](ucp_conn_request_h arrived, void* slot) {
      *static_cast<ucp_conn_request_h*>(slot) = arrived;
    };
    const ucp_listener_params_t parameters{
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = where,
        .conn_handler = {keep, static_cast<void*>(&request)}};
    succeed(ucp_listener_create(worker_, &parameters, &listener_), "ucp_listener_create");
    meet("listening", {});
    while (request == nullptr) progress();
    connect({.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
  }

  std::string folder_;
  ucp_worker_h worker_ = nullptr;
  ucp_listener_h listener_ = nullptr;
  ucp_tag_t tag_ = 0;
};

// Memory here that the other side can reach, and the way to the other side's.
struct Window {
  Window(Side& owner, std::size_t size) : side(owner), local(size) {
    const ucp_mem_map_params_t range{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = local.data(),
        .length = size};
    succeed(ucp_mem_map(side.context, &range, &mapping), "ucp_mem_map");
    void* packed = nullptr;
    std::size_t packed_size = 0;
    succeed(ucp_rkey_pack(side.context, mapping, &packed, &packed_size), "ucp_rkey_pack");
    const Bytes other_key = side.exchange(bytes_at(packed, packed_size));
    ucp_rkey_buffer_release(packed);
    succeed(ucp_ep_rkey_unpack(side.endpoint, other_key.data(), &key), "ucp_ep_rkey_unpack");
    const auto start = reinterpret_cast<std::uint64_t>(local.data());
    std::memcpy(&remote, side.exchange(bytes_at(&start, sizeof start)).data(), sizeof remote);
  }

  ~Window() {
    side.settle();
    ucp_rkey_destroy(key);
    ucp_mem_unmap(side.context, mapping);
  }

  Side& side;
  Bytes local;
  ucp_mem_h mapping = nullptr;
  ucp_rkey_h key = nullptr;
  std::uint64_t remote = 0;
};

void check_tags(Side& side) {
  for (const std::size_t size : sizes) {
    require(side.exchange(pattern(size, side.rank)) == pattern(size, 1 - side.rank),
            "a tagged message of " + std::to_string(size) + " bytes");
  }
}

void check_put_and_get(Side& side) {
  Window window(side, sizes.back());
  for (const std::size_t size : sizes) {
    Bytes data = pattern(size, side.rank);
    side.wait(ucp_put_nbx(side.endpoint, data.data(), size, window.remote, window.key, &plain),
              "put");
    side.settle();
    require_pattern({window.local.data(), size}, 1 - side.rank, "a put");

    std::ranges::copy(pattern(size, 2 + side.rank), window.local.begin());
    side.settle();
    side.wait(ucp_get_nbx(side.endpoint, data.data(), size, window.remote, window.key, &plain),
              "get");
    require_pattern(data, 3 - side.rank, "a get");
    side.settle();
  }
}

// Returns the old value. `swap` is what a compare-and-swap stores.
template <typename Word>
Word atomic(Window& window, ucp_atomic_op_t operation, Word operand, Word swap = 0) {
  ucp_request_param_t fetch{};
  fetch.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
  fetch.datatype = ucp_dt_make_contig(sizeof(Word));
  fetch.reply_buffer = &swap;
  window.side.wait(ucp_atomic_op_nbx(window.side.endpoint, operation, &operand, 1, window.remote,
                                     window.key, &fetch),
                   "an atomic");
  return swap;
}

template <typename Word>
void check_atomics(Side& side) {
  constexpr Word adds = 50;
  Window window(side, sizeof(Word));
  for (Word count = 0; count < adds; ++count)
    require(atomic<Word>(window, UCP_ATOMIC_OP_ADD, 3) == 3 * count, "fetch-and-add");
  require(atomic<Word>(window, UCP_ATOMIC_OP_CSWAP, 1, 5) == 3 * adds, "an unequal compare");
  require(atomic<Word>(window, UCP_ATOMIC_OP_CSWAP, 3 * adds, 7) == 3 * adds, "an equal compare");
  const Word last = ~Word{} - 1;
  require(atomic<Word>(window, UCP_ATOMIC_OP_SWAP, last) == 7, "swap");
  side.settle();
  require(window.local == bytes_at(&last, sizeof last), "the word after the atomics");
}

}  // namespace
}  // namespace verbline::testing

int main(int argc, char** argv) {
  using namespace verbline::testing;
  require(argc == 3 || argc == 5, "usage: ucx_check 0|1 FOLDER [ADDRESS_OF_0 PORT]");
  Side side(std::stoi(argv[1]), argv[2]);
  if (argc == 5) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(std::stoi(argv[4]))};
    require(inet_pton(AF_INET, argv[3], &address.sin_addr) == 1, "the address");
    side.connect_by_listener(address);
  } else {
    side.connect_by_worker_address();
  }
  check_tags(side);
  check_put_and_get(side);
  check_atomics<std::uint64_t>(side);
  check_atomics<std::uint32_t>(side);
  side.close();
  std::printf("right on UCX %s\n", ucp_get_version_string());
}
