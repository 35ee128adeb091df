#include "api/connection.hpp"

#include <sys/eventfd.h>

#include <array>
#include <cstring>
#include <thread>

#include "api/timeout.hpp"
#include "base/descriptor.hpp"
#include "base/thread.hpp"

namespace verbline::inline v1::detail {

// One sleeping thread for a device's connections. No device flushes a queue pair by itself when its
// peer hangs up, so without this a wait for a receive would never end.
class Watcher {
 public:
  static rdma_event_channel* channel_of(DeviceState& device) {
    const std::lock_guard lock(device.watcher_mutex);
    if (!device.watcher) device.watcher = std::make_shared<Watcher>();
    return device.watcher->channel_.get();
  }

  Watcher() : channel_(open_event_channel()), stop_(eventfd(0, EFD_CLOEXEC)) {
    if (!stop_) throw_refusal(errno, "watch connections", "raise 'ulimit -n'");
    try {
      thread_ = start_thread("verbline-cm", [this] { run(); });
    } catch (const std::system_error& error) {
      throw_refusal(error.code().value(), "watch connections", "raise 'ulimit -u'");
    }
  }

  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  ~Watcher() {
    // In a forked child the thread is the parent's, and the descriptor would stop it.
    if (getpid() != process_) {
      std::construct_at(&thread_);
      return;
    }
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }

 private:
  void run() {
    std::array<pollfd, 2> sources{{{channel_->fd, POLLIN}, {stop_.get(), POLLIN}}};
    while (sources[1].revents == 0) {
      // An id is not destroyed while one of its events is unacknowledged.
      while (const ConnectionEvent event = take_event(*channel_)) {
        static_cast<Connection*>(event->id->context)->notify(*event);
      }
      poll(sources.data(), sources.size(), -1);
    }
  }

  EventChannel channel_;
  Descriptor stop_;
  std::thread thread_;
  pid_t process_ = getpid();
};

namespace {

// The reason in a REJ message when nobody has the port.
constexpr int no_listener = 8;

Error error_for(const Notice& notice, const std::string& peer) {
  switch (notice.type) {
    case RDMA_CM_EVENT_REJECTED:
      if (notice.status == no_listener) {
        return {std::errc::connection_refused, "nobody listens at " + peer,
                "start the server first, and check its address and port"};
      }
      return {std::errc::connection_refused, peer + " refused the connection",
              "see what that end reports"};
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return {std::errc::network_unreachable, "no RDMA device has a route to " + peer,
              "compare it with the addresses in 'verbline info'"};
    case RDMA_CM_EVENT_UNREACHABLE:
      return {std::errc::timed_out, peer + " does not answer",
              "check that the other end is running, and that UDP port 4791 is open both ways"};
    default:
      return {std::errc::connection_aborted,
              fmt::format("connecting with {} ended in {}, status {}", peer,
                          rdmacm::event_str(notice.type), notice.status),
              "see what that end reports, and try again"};
  }
}

void require_fit_for_rdma_cm(const QueuePairState& qp) {
  qp.require_unconnected();
  if (qp.options.transport != Transport::reliable || qp.options.mtu != 0) {
    throw Error(std::errc::operation_not_supported,
                "rdma_cm connects only reliable queue pairs, and picks their MTU itself",
                "exchange endpoints instead, for instance as greetings");
  }
}

}  // namespace

Notice Notice::of(const rdma_cm_event& event) {
  const rdma_conn_param& given = event.param.conn;
  std::array<std::byte, Greeting::capacity> bytes{};
  if (given.private_data != nullptr) {
    std::memcpy(bytes.data(), given.private_data,
                std::min<std::size_t>(given.private_data_len, bytes.size()));
  }
  return {event.event, event.status, bytes, given.responder_resources, given.initiator_depth};
}

Connection::Connection(QueuePairState& qp, std::string peer, Duration timeout)
    : qp_(qp), peer_(std::move(peer)), deadline_(deadline_after(timeout)) {}

Connection::~Connection() {
  if (qp_.started) hang_up();
}

void Connection::hang_up() {
  // It fails only if the connection is over already.
  if (id_) rdmacm::disconnect(id_.get());
}

void Connection::notify(const rdma_cm_event& event) {
  if (event.event == RDMA_CM_EVENT_DISCONNECTED || event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    qp_.close();
    rdmacm::disconnect(event.id);
  }
  if (event.event == RDMA_CM_EVENT_ADDR_CHANGE) return;
  const std::lock_guard lock(mutex_);
  // Nobody waits for what follows the handshake, and this thread has nobody to throw to.
  if (notice_count_ < notices_.size()) notices_[notice_count_++] = Notice::of(event);
  changed_.notify_one();
}

Notice Connection::await(rdma_cm_event_type expected) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, deadline_, [this] { return notices_taken_ < notice_count_; })) {
    throw error_for({RDMA_CM_EVENT_UNREACHABLE}, peer_);
  }
  const Notice notice = notices_[notices_taken_++];
  // A peer may connect, send and hang up while its last handshake message is lost.
  const bool came_and_went =
      expected == RDMA_CM_EVENT_ESTABLISHED && notice.type == RDMA_CM_EVENT_DISCONNECTED;
  if (notice.type != expected && !came_and_went) throw error_for(notice, peer_);
  return notice;
}

template <typename Call>
void Connection::step(Call&& call) {
  attempt("connect with " + peer_, see_info, call);
}

void Connection::resolve(SocketAddress destination) {
  const DeviceState& device = *qp_.device;
  const int timeout_ms =
      static_cast<int>(std::clamp<std::int64_t>((deadline_ - clock_now()) / 1ms, 1, 60'000));
  auto source = SocketAddress::of_gid(device.gid);
  const bool bound = device.bound_to_address && source.family() == destination.family();
  step([&] {
    return rdmacm::resolve_addr(id_.get(), bound ? source.get() : nullptr, destination.get(),
                                timeout_ms);
  });
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  if (!serves(device, *id_)) {
    throw Error(std::errc::network_unreachable,
                fmt::format("{} is reached through {}, not port {} of {}", peer_,
                            verbs::get_device_name(id_->verbs->device), device.port, device.name),
                "open the Device with `toward` set to that host");
  }
  if (std::uint8_t traffic_class = qp_.options.traffic_class; traffic_class != 0) {
    step([&] {
      return rdmacm::set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1);
    });
  }
  step([&] { return rdmacm::resolve_route(id_.get(), timeout_ms); });
  await(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void Connection::advance(ibv_qp_state state, const rdma_conn_param* limits) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  step([&] { return rdmacm::init_qp_attr(id_.get(), &attributes, &mask); });
  if (limits != nullptr) {
    attributes.max_dest_rd_atomic = limits->responder_resources;
    attributes.max_rd_atomic = limits->initiator_depth;
  }
  qp_.advance(attributes, mask);
}

rdma_conn_param Connection::parameters(const Greeting& greeting) const {
  static_assert(sizeof(Greeting) == Greeting::capacity);
  return {.private_data = &greeting,
          .private_data_len = Greeting::capacity,
          .responder_resources = read_depth_within(qp_.device->limits.max_qp_rd_atom),
          .initiator_depth = read_depth_within(qp_.device->limits.max_qp_init_rd_atom),
          .flow_control = 1,
          .retry_count = silence_retries,
          .rnr_retry_count = not_ready_retries,
          .srq = qp_.shared_receives != nullptr,
          .qp_num = qp_.endpoint.number};
}

Greeting Connection::connect(QueuePairState& qp, std::string_view host, std::uint16_t port,
                             const Greeting& greeting, Duration timeout) {
  require_fit_for_rdma_cm(qp);
  const auto destination = SocketAddress::of_host(host, port);
  auto self = std::make_shared<Connection>(
      qp, fmt::format("{} port {}", text_of(destination.storage), port), timeout);
  self->id_ = create_connection_id(Watcher::channel_of(*qp.device), self.get());
  self->resolve(destination);
  rdma_conn_param offer = self->parameters(greeting);
  self->step([&] { return rdmacm::connect(self->id_.get(), &offer); });
  const Notice reply = self->await(RDMA_CM_EVENT_CONNECT_RESPONSE);
  try {
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) self->advance(state);
    self->step([&] { return rdmacm::establish(self->id_.get()); });
  } catch (const Error&) {
    qp.close();
    throw;
  }
  qp.connection = std::move(self);
  return reply.greeting;
}

void Connection::accept(QueuePairState& qp, ConnectionId& id, const Notice& request,
                        const Greeting& greeting, Duration timeout) {
  require_fit_for_rdma_cm(qp);
  auto self = std::make_shared<Connection>(qp, text_of(id->route.addr.dst_storage), timeout);
  rdma_event_channel* channel = Watcher::channel_of(*qp.device);
  self->id_ = std::move(id);
  self->id_->context = self.get();
  rdma_conn_param answer = self->parameters(greeting);
  answer.responder_resources = std::min(answer.responder_resources, request.responder_resources);
  answer.initiator_depth = std::min(answer.initiator_depth, request.initiator_depth);
  try {
    self->step([&] { return rdmacm::migrate_id(self->id_.get(), channel); });
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) self->advance(state, &answer);
    self->step([&] { return rdmacm::accept(self->id_.get(), &answer); });
    self->await(RDMA_CM_EVENT_ESTABLISHED);
  } catch (const Error&) {
    qp.close();
    throw;
  }
  qp.connection = std::move(self);
}

}  // namespace verbline::inline v1::detail
