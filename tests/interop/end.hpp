// One end of verbs_check: a device, a buffer and a queue pair, and a socket to the other end.
#pragma once

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <span>
#include <vector>

#include "support.hpp"

namespace interop {

inline constexpr std::uint32_t queue_key = 0x11223344;
inline constexpr std::uint32_t queue_depth = 512;
inline constexpr std::uint8_t reads_in_flight = 16;

inline ibv_gid gid_of(const std::string& address) {
  const bool is_ipv6 = address.find(':') != std::string::npos;
  const auto parsed = parse_address(((is_ipv6 ? "" : "::ffff:") + address).c_str());
  ibv_gid gid;
  std::memcpy(&gid, &reinterpret_cast<sockaddr_in6*>(parsed->ai_addr)->sin6_addr, sizeof gid);
  return gid;
}

inline bool same(const ibv_gid& a, const ibv_gid& b) { return std::ranges::equal(a.raw, b.raw); }

class End {
 public:
  // What the other end must know.
  struct Card {
    ibv_gid gid;
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t qpn;
    std::uint32_t psn;
  };

  // `place` is ADDRESS@DEVICE, or ADDRESS for the first device that has it.
  End(const std::string& place, int control, ibv_mtu mtu, std::size_t buffer_size)
      : control_(control), mtu_(mtu), buffer_(buffer_size) {
    const std::size_t at = std::min(place.find('@'), place.size());
    gid_ = gid_of(place.substr(0, at));
    open_device(place.substr(std::min(at + 1, place.size())));
    std::printf("%s is on %s\n", place.c_str(), ibv_get_device_name(context_->device));
    domain_ = own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd, "ibv_alloc_pd");
    region_ = own(ibv_reg_mr(domain_.get(), buffer_.data(), buffer_size,
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | remote_access),
                  ibv_dereg_mr, "ibv_reg_mr");
    channel_ = own(ibv_create_comp_channel(context_.get()), ibv_destroy_comp_channel,
                   "ibv_create_comp_channel");
    completions_ = own(ibv_create_cq(context_.get(), 2 * queue_depth, nullptr, channel_.get(), 0),
                       ibv_destroy_cq, "ibv_create_cq");
  }

  std::span<std::uint8_t> buffer() { return buffer_; }
  ibv_mr* region() const { return region_.get(); }
  ibv_qp* queue_pair() const { return queue_pair_.get(); }
  const Card& peer() const { return peer_; }
  std::uint32_t mtu_bytes() const { return 128U << mtu_; }

  // Returns the other end's value, so neither goes on before both have come this far.
  template <typename Value>
  Value trade(Value value) const {
    require(send(control_, &value, sizeof value, MSG_NOSIGNAL) == sizeof value &&
                recv(control_, &value, sizeof value, MSG_WAITALL) == sizeof value,
            "the other end gave up");
    return value;
  }
  void meet() const { trade('.'); }

  // Replaces the queue pair.
  void connect(ibv_qp_type type, std::uint32_t first_psn) {
    ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {queue_depth, queue_depth, 1, 2},
                            .qp_type = type,
                            .sq_sig_all = 1};
    queue_pair_ = own(ibv_create_qp(domain_.get(), &wanted), ibv_destroy_qp, "ibv_create_qp");
    peer_ = trade(Card{gid_, segment(0, 0).addr, region_->rkey, queue_pair_->qp_num, first_psn});
    ibv_qp_attr attributes = attributes_for(first_psn);
    const auto modify = [&](ibv_qp_state state, int for_all, int for_connected, int for_reliable) {
      attributes.qp_state = state;
      const int mask = IBV_QP_STATE | for_all | (type != IBV_QPT_UD ? for_connected : 0) |
                       (type == IBV_QPT_RC ? for_reliable : 0);
      call(ibv_modify_qp(queue_pair(), &attributes, mask), "ibv_modify_qp");
    };
    modify(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : 0),
           IBV_QP_ACCESS_FLAGS, 0);
    modify(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    modify(IBV_QPS_RTS, IBV_QP_SQ_PSN, 0,
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    if (type == IBV_QPT_UD) {
      route_ =
          own(ibv_create_ah(domain_.get(), &attributes.ah_attr), ibv_destroy_ah, "ibv_create_ah");
    }
    meet();
  }

  ibv_sge segment(std::size_t offset, std::uint32_t size) const {
    return {reinterpret_cast<std::uintptr_t>(&buffer_[offset]), size, region_->lkey};
  }

  void post(ibv_send_wr request, ibv_sge data = {}) {
    request.sg_list = &data;
    request.num_sge = data.length > 0 ? 1 : 0;
    if (queue_pair_->qp_type == IBV_QPT_UD) request.wr.ud = {route_.get(), peer_.qpn, queue_key};
    ibv_send_wr* refused = nullptr;
    call(ibv_post_send(queue_pair(), &request, &refused), "ibv_post_send");
  }

  void post_receive(std::uint64_t id, std::vector<ibv_sge> segments) {
    ibv_recv_wr request{id, nullptr, segments.data(), static_cast<int>(segments.size())};
    ibv_recv_wr* refused = nullptr;
    call(ibv_post_recv(queue_pair(), &request, &refused), "ibv_post_recv");
  }

  // The next completion, which must be this one.
  ibv_wc expect(std::uint64_t id, ibv_wc_opcode opcode, ibv_wc_status status = IBV_WC_SUCCESS) {
    const ibv_wc entry = next_completion();
    const std::string name = "request " + std::to_string(id);
    require(entry.status == status, name + " ended in: " + ibv_wc_status_str(entry.status));
    require(entry.wr_id == id, name + " was overtaken by " + std::to_string(entry.wr_id));
    require(status != IBV_WC_SUCCESS || entry.opcode == opcode, name + " has the wrong opcode");
    return entry;
  }

 private:
  static constexpr unsigned remote_access =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  static constexpr int patience_ms = 20'000;

  void open_device(const std::string& name) {
    const auto list = own(ibv_get_device_list(nullptr), ibv_free_device_list, "listing devices");
    for (ibv_device** device = list.get(); *device != nullptr; ++device) {
      if (!name.empty() && name != ibv_get_device_name(*device)) continue;
      context_ = own(ibv_open_device(*device), ibv_close_device, "ibv_open_device");
      for (gid_index_ = 0; gid_index_ < 16; ++gid_index_) {
        ibv_gid gid;
        if (ibv_query_gid(context_.get(), 1, gid_index_, &gid) == 0 && same(gid, gid_)) return;
      }
    }
    require(false, "no device has the address");
  }

  ibv_qp_attr attributes_for(std::uint32_t first_psn) const {
    return {.path_mtu = mtu_,
            .qkey = queue_key,
            .rq_psn = peer_.psn,
            .sq_psn = first_psn,
            .dest_qp_num = peer_.qpn,
            .qp_access_flags = remote_access,
            .ah_attr = {.grh = {.dgid = peer_.gid, .sgid_index = gid_index_, .hop_limit = 64},
                        .is_global = 1,
                        .port_num = 1},
            .max_rd_atomic = reads_in_flight,
            .max_dest_rd_atomic = reads_in_flight,
            .min_rnr_timer = 20,  // 10 ms
            .port_num = 1,
            .timeout = 16,  // 268 ms: an emulated peer is slow.
            .retry_cnt = 7,
            .rnr_retry = 7};
  }

  // Sleeps, since both ends may share a core.
  ibv_wc next_completion() {
    for (bool armed = false;; armed = !armed) {
      ibv_wc entry;
      const int count = ibv_poll_cq(completions_.get(), 1, &entry);
      require(count >= 0, "ibv_poll_cq failed");
      if (count > 0) return entry;
      if (!armed) {
        call(ibv_req_notify_cq(completions_.get(), 0), "ibv_req_notify_cq");
        continue;
      }
      pollfd readable{channel_->fd, POLLIN};
      require(poll(&readable, 1, patience_ms) == 1, "a completion never came");
      ibv_cq* queue = nullptr;
      void* tag = nullptr;
      call(ibv_get_cq_event(channel_.get(), &queue, &tag), "ibv_get_cq_event");
      ibv_ack_cq_events(queue, 1);
    }
  }

  int control_;
  ibv_mtu mtu_;
  ibv_gid gid_{};
  std::uint8_t gid_index_ = 0;
  Card peer_{};
  std::vector<std::uint8_t> buffer_;
  std::shared_ptr<ibv_context> context_;
  std::shared_ptr<ibv_pd> domain_;
  std::shared_ptr<ibv_mr> region_;
  std::shared_ptr<ibv_comp_channel> channel_;
  std::shared_ptr<ibv_cq> completions_;
  std::shared_ptr<ibv_ah> route_;
  std::shared_ptr<ibv_qp> queue_pair_;
};

}  // namespace interop
