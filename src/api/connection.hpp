#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>

#include "api/resolve.hpp"
#include "api/state.hpp"

namespace verbline::inline v1::detail {

// Not 7, which Soft-RoCE takes to mean for ever, so that a dead peer would hang us.
inline constexpr std::uint8_t silence_retries = 6;
// Of a message that finds no receive. Here 7 does mean for ever.
inline constexpr std::uint8_t not_ready_retries = 7;

inline std::uint8_t read_depth_within(int device_limit) {
  return static_cast<std::uint8_t>(std::clamp(device_limit, 0, 255));
}

// Whether `id` is bound to this device and port.
inline bool serves(const DeviceState& device, const rdma_cm_id& id) {
  return id.port_num == device.port && device.name == verbs::get_device_name(id.verbs->device);
}

// An rdma_cm event, kept after it has been acknowledged.
struct Notice {
  rdma_cm_event_type type{};
  int status = 0;
  Greeting greeting{};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;

  static Notice of(const rdma_cm_event& event);
};

// A queue pair's rdma_cm id. The queue pair is not given to rdma_cm, which would need it to be on a
// context of its own; this moves it through its states instead.
class Connection {
 public:
  // Each of these leaves the connection in `qp`.
  static Greeting connect(QueuePairState& qp, std::string_view host, std::uint16_t port,
                          const Greeting& greeting, Duration timeout);
  // Takes `id` unless `qp` is unfit.
  static void accept(QueuePairState& qp, ConnectionId& id, const Notice& request,
                     const Greeting& greeting, Duration timeout);

  Connection(QueuePairState& qp, std::string peer, Duration timeout);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  void hang_up();
  // On the watcher's thread.
  void notify(const rdma_cm_event& event);

 private:
  void resolve(SocketAddress destination);
  void advance(ibv_qp_state state, const rdma_conn_param* limits = nullptr);
  rdma_conn_param parameters(const Greeting& greeting) const;
  Notice await(rdma_cm_event_type expected);
  template <typename Call>
  void step(Call&& call);

  QueuePairState& qp_;
  const std::string peer_;
  const Instant deadline_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<Notice, 3> notices_{};
  std::size_t notice_count_ = 0;
  std::size_t notices_taken_ = 0;
  ConnectionId id_;
};

}  // namespace verbline::inline v1::detail
