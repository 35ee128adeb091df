#pragma once

#include "base/failure.hpp"
#include "fuzz/allocation_faults.hpp"
#include "fuzz/guarded_memory.hpp"

namespace verbline::fuzz {

// A program on one of a rig's hosts, whose work requests an input chooses.
class Program {
 public:
  using Area = GuardedMemory::Area;
  static constexpr std::uint32_t queue_key = 0x1111;

  Program(test::Host& on, Input& input, ibv_qp_type type, bool shares_receives)
      : host(on), memory(on, input.below(3)), input_(input) {
    QueuePairConfig config = host.config(type);
    config.capacity = {32, 16, 3, 3, 64};
    config.signal_all = true;
    if (shares_receives || type == IBV_QPT_XRC_RECV) {
      srq_number = host.engine.create_shared_receives(
          {test::Host::domain, 16, 3, &host, test::Host::domain, &host.received});
      shared_ = &host.engine.shared_receives(srq_number);
      if (type != IBV_QPT_XRC_RECV && type != IBV_QPT_XRC_SEND) config.shared_receives = shared_;
    }
    host.qp = &host.engine.create_queue_pair(config);
  }

  struct Place {
    std::uint64_t address;
    std::uint32_t key;
  };

  // Mostly inside an area, often at its end, and sometimes past it or under another's key.
  Place remote_place(std::uint32_t length) {
    const auto area = static_cast<Area>(input_.flag() ? input_.below(Area::area_count) : 0);
    Place place{GuardedMemory::iova_of(area) + offset_in(area, length), memory.key_of(area)};
    if (area == Area::windowed && !input_.rarely()) place.key = memory.window().rkey;
    if (input_.rarely())
      place.key = memory.key_of(static_cast<Area>(input_.below(Area::area_count)));
    return place;
  }

  std::uint32_t any_length() {
    return input_.one_of<std::uint32_t>({8, 0, 1, 256, 257, 512, 1000, 1536, 4096, 12000});
  }

  void post_receives() {
    std::vector<ibv_sge> segments = local_buffer(input_.flag() ? any_length() : 12288, true);
    for (unsigned left = 1 + input_.below(4); left > 0; --left) {
      const ibv_recv_wr request{receives_.size(), nullptr, segments.data(),
                                static_cast<int>(segments.size())};
      const Refusal refusal = test::exposed([&] {
        return shared_ != nullptr ? shared_->post(request) : host.qp->post_receive(request);
      });
      if (!refusal) receives_.push_back(false);
    }
  }

  void post_sends(Program& peer) {
    const auto opcode = input_.one_of(
        {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM,
         IBV_WR_SEND_WITH_IMM, IBV_WR_SEND_WITH_INV, IBV_WR_ATOMIC_CMP_AND_SWP,
         IBV_WR_ATOMIC_FETCH_AND_ADD, atomic_write_request, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV});
    const bool atomic =
        opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const std::uint32_t length = atomic || opcode == atomic_write_request ? 8 : any_length();
    std::vector<ibv_sge> segments = local_buffer(length, atomic || opcode == IBV_WR_RDMA_READ);
    ibv_send_wr request{
        .sg_list = segments.data(),
        .num_sge = static_cast<int>(segments.size()),
        .opcode = opcode,
        .send_flags = input_.byte() & unsigned{IBV_SEND_FENCE | IBV_SEND_SOLICITED}};
    if (length <= 64 && input_.rarely()) {
      request.send_flags |= IBV_SEND_INLINE;
      segments[0] = host.segment(0, length);
      request.num_sge = 1;
    }
    ibv_mr region{.lkey = memory.key_of(Area::windowed)};
    AddressHandle handle{{}, {host.address, peer.host.address}};
    const Place place = peer.remote_place(length);
    request.wr.rdma = {place.address, place.key};
    request.qp_type.xrc.remote_srqn = peer.srq_number;
    request.invalidate_rkey = (opcode == IBV_WR_LOCAL_INV ? *this : peer).memory.window().rkey;
    if (atomic) request.wr.atomic = {place.address, 1, 2, place.key};
    if (host.qp->endpoint().config.type == IBV_QPT_UD) {
      request.wr.ud = {&handle, peer.host.qp->qpn(), queue_key};
    }
    if (opcode == IBV_WR_BIND_MW) {
      const std::uint64_t start = GuardedMemory::iova_of(Area::windowed);
      request.bind_mw = {&memory.window(),
                         memory.window().rkey,
                         {&region, start + GuardedMemory::window_start, GuardedMemory::window_size,
                          test::all_access}};
    }
    for (unsigned left = input_.rarely() ? 12 : 1; left > 0; --left) {
      request.wr_id = posted_;
      if (!test::exposed([&] { return host.qp->post_send(request); })) ++posted_;
    }
  }

  void take_completions() {
    while (!host.sent.empty()) {
      require(host.sent.pop().entry.wr_id == completed_++, "requests complete in order, once");
    }
    while (!host.received.empty()) {
      const std::uint64_t id = host.received.pop().entry.wr_id;
      require(id < receives_.size() && !receives_[id], "a receive completes once");
      receives_[id] = true;
    }
  }

  // A reset drops work without completing it.
  void forget_requests() { completed_ = posted_; }
  bool has_requests() const { return completed_ != posted_; }

  test::Host& host;
  GuardedMemory memory;
  std::uint32_t srq_number = 0;

 private:
  std::uint64_t offset_in(Area area, std::uint32_t length) {
    const bool partial = GuardedMemory::is_partial(area);
    const std::uint64_t start = partial ? GuardedMemory::window_start : 0;
    const std::uint64_t size = partial ? GuardedMemory::window_size : GuardedMemory::size_of(area);
    const std::uint64_t offset = input_.flag() ? start + size - length : start;
    return input_.rarely() ? offset + input_.number<std::int8_t>() : offset;
  }

  // Local keys may read any area of the domain, so only those without secrets are sent from.
  std::vector<ibv_sge> local_buffer(std::uint32_t length, bool written) {
    Area area = Area::open;
    if (input_.rarely()) {
      area = written
                 ? input_.one_of({Area::read_only, Area::write_only, Area::foreign, Area::sealed})
                 : input_.one_of({Area::read_only, Area::foreign});
    }
    const std::uint64_t address = GuardedMemory::iova_of(area) + offset_in(area, length);
    const std::uint32_t key = memory.key_of(area);
    if (!input_.flag()) return {{address, length, key}};
    const std::uint32_t cut = input_.flag() ? length / 3 : length;
    return {{address, cut, key}, {address + cut, length - cut, key}};
  }

  Input& input_;
  ReceiveQueue* shared_ = nullptr;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  // Whether each has completed.
  std::vector<bool> receives_;
};

}  // namespace verbline::fuzz
