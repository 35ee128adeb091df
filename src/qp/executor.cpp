#include "qp/executor.hpp"

#include <endian.h>

#include <array>
#include <cassert>

#include "base/flatten.hpp"
#include "qp/routing_header.hpp"

namespace verbline {

using wire::Kind;

namespace {

More more_after(const Request& piece) {
  return piece.is(Request::last) ? More::none : More::follows;
}

}  // namespace

ReceiveQueue* Executor::receives_for(std::uint32_t srq_number) const {
  const QueuePairConfig& config = endpoint_.config;
  if (endpoint_.service != wire::Service::xrc) {
    return config.shared_receives != nullptr ? config.shared_receives : &own_receives_;
  }
  ReceiveQueue* queue = endpoint_.environment.shared_receives.find(srq_number);
  const bool reachable = queue != nullptr && queue->config().completions != nullptr &&
                         queue->config().xrc_domain == config.domain;
  return reachable ? queue : nullptr;
}

std::optional<Domain> Executor::domain_for(std::uint32_t srq_number) const {
  if (endpoint_.service != wire::Service::xrc) return endpoint_.config.domain;
  const ReceiveQueue* queue = receives_for(srq_number);
  return queue != nullptr ? std::optional(queue->config().domain) : std::nullopt;
}

MemoryView Executor::find_remote(std::uint32_t srq_number, std::uint32_t key, std::uint64_t address,
                                 std::uint64_t length, unsigned access) const {
  const std::optional<Domain> domain = domain_for(srq_number);
  if (!domain) return {};
  return endpoint_.environment.memory.find_remote(*domain, endpoint_.qpn, key, address, length,
                                                  access);
}

bool Executor::is_enabled(std::uint32_t srq_number, unsigned access) const {
  return (endpoint_.attributes.qp_access_flags & access) != 0 &&
         receives_for(srq_number) != nullptr;
}

void Executor::complete_receive(auto fill, bool solicited) {
  const std::uint64_t id = *receive_id_;
  receive_id_.reset();
  CompletionQueue* completions = endpoint_.config.receive_completions;
  if (endpoint_.service == wire::Service::xrc) {
    const ReceiveQueue* queue = receives_for(srq_number_);
    completions = queue != nullptr ? queue->config().completions : nullptr;
  }
  if (completions == nullptr) return;
  const auto fill_all = [&](ibv_wc& entry) {
    entry.wr_id = id;
    entry.opcode = IBV_WC_RECV;
    fill(entry);
  };
  endpoint_.complete(*completions, fill_all, solicited);
}

void Executor::complete_message(const Request& request, std::uint32_t length, auto fill) {
  const auto fill_all = [&](ibv_wc& entry) {
    entry.byte_len = length;
    entry.src_qp = endpoint_.attributes.dest_qp_num;
    fill(entry);
    if (!request.is(Request::with_immediate)) return;
    entry.wc_flags |= IBV_WC_WITH_IMM;
    entry.imm_data = htobe32(request.immediate);
  };
  complete_receive(fill_all, request.is(Request::solicited));
}

bool Executor::has_receive() const {
  const ReceiveQueue* queue = receives_for(srq_number_);
  return queue == nullptr || !queue->empty();
}

Verdict Executor::place(const Request& request, Bytes piece) {
  assert(request.kind == Kind::send || request.kind == Kind::write);
  const bool first = request.is(Request::first);
  if (message_ != (first ? Kind::invalid : request.kind)) return Verdict::out_of_place;
  if (first) {
    placed_ = 0;
    srq_number_ = request.srq_number;
  }
  const Verdict verdict =
      request.kind == Kind::send ? place_send(request, piece) : place_write(request, piece);
  if (verdict == Verdict::done) message_ = request.is(Request::last) ? Kind::invalid : request.kind;
  if (receive_id_) keep_receive();
  return verdict;
}

// On its own, since the compiler takes code that is inlined this deep for cold, and makes it slow.
[[VERBLINE_FLATTEN, gnu::noinline]] Verdict Executor::place_send(const Request& request,
                                                                 Bytes piece) {
  ++endpoint_.environment.sends_received;
  if (const Verdict verdict = take_receive(srq_number_); verdict != Verdict::done) return verdict;
  if (const Verdict verdict = fill_receive(placed_, piece, more_after(request));
      verdict != Verdict::done)
    return verdict;
  placed_ += static_cast<std::uint32_t>(piece.size());
  if (!request.is(Request::last)) return Verdict::done;

  const bool invalidates = request.is(Request::with_invalidate);
  if (invalidates &&
      !endpoint_.environment.memory.invalidate(*domain_for(srq_number_), request.immediate)) {
    return Verdict::invalidation_denied;
  }
  complete_message(request, placed_, [&](ibv_wc& entry) {
    if (!invalidates) return;
    entry.wc_flags = IBV_WC_WITH_INV;
    entry.invalidated_rkey = request.immediate;
  });
  return Verdict::done;
}

// Leaves `memory` empty for a WRITE of no bytes, and for one that goes to a handler.
Verdict Executor::start_write(const Request& request, MemoryView& memory) {
  if (!is_enabled(srq_number_, IBV_ACCESS_REMOTE_WRITE)) return Verdict::not_enabled;
  if (request.length > max_message_size) return Verdict::out_of_place;
  write_address_ = request.address;
  write_key_ = request.key;
  write_length_ = request.length;
  write_has_handler_ = false;
  if (request.length == 0) return Verdict::done;
  memory = find_remote(srq_number_, request.key, request.address, request.length,
                       IBV_ACCESS_REMOTE_WRITE);
  if (memory) return Verdict::done;
  write_has_handler_ = static_cast<bool>(find_handled(srq_number_, request.key, request.address,
                                                      request.length, IBV_ACCESS_REMOTE_WRITE));
  if (write_has_handler_) return Verdict::done;
  // The receive that it would have completed reports the failure.
  if (request.is(Request::with_immediate)) take_receive(srq_number_);
  return Verdict::access_denied;
}

Verdict Executor::place_write(const Request& request, Bytes piece) {
  MemoryView memory;
  if (request.is(Request::first)) {
    if (const Verdict verdict = start_write(request, memory); verdict != Verdict::done)
      return verdict;
  }
  const bool last = request.is(Request::last);
  const std::size_t left = write_length_ - placed_;
  if (last ? piece.size() != left : piece.size() >= left) return Verdict::out_of_place;
  if (request.is(Request::with_immediate)) {
    if (const Verdict verdict = take_receive(srq_number_); verdict != Verdict::done) return verdict;
  }
  if (!piece.empty()) {
    if (const Verdict verdict = store(memory, piece, more_after(request)); verdict != Verdict::done)
      return verdict;
    placed_ += static_cast<std::uint32_t>(piece.size());
  }
  if (last && request.is(Request::with_immediate)) {
    complete_write(request);
  }
  return Verdict::done;
}

[[VERBLINE_FLATTEN, gnu::noinline]] void Executor::complete_write(const Request& request) {
  complete_message(request, write_length_,
                   [](ibv_wc& entry) { entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM; });
}

// The key is checked for each piece, unless `memory` has just been found.
Verdict Executor::store(MemoryView memory, Bytes piece, More more) {
  if (write_has_handler_) {
    return hand_over_write(srq_number_, write_key_, write_address_, write_length_, placed_, piece);
  }
  if (!memory) {
    memory = find_remote(srq_number_, write_key_, write_address_ + placed_, piece.size(),
                         IBV_ACCESS_REMOTE_WRITE);
  }
  return memory && memory.write(piece, more) ? Verdict::done : Verdict::access_denied;
}

void Executor::receive_datagram(const Request& request, std::uint32_t source_qpn,
                                const Route& route, Bytes payload) {
  ++endpoint_.environment.sends_received;
  endpoint_.counters.bytes_received += payload.size();
  if (request.key != endpoint_.attributes.qkey) return on_wrong_queue_key(request.key);
  const Verdict verdict = place_datagram(request, source_qpn, route, payload);
  if (verdict != Verdict::done) {
    Request sized = request;
    sized.length = static_cast<std::uint32_t>(payload.size());
    on_unreliable_verdict(verdict, sized);
  }
  if (receive_id_) keep_receive();
}

Verdict Executor::place_datagram(const Request& request, std::uint32_t source_qpn,
                                 const Route& route, Bytes payload) {
  const RoutingHeader header =
      routing_header_of(route, payload.size(), request.is(Request::with_immediate));
  const std::size_t length = header.size() + payload.size();
  // Anyone can send a datagram, so one that does not fit must not use up the receive.
  const ReceiveQueue& queue = *receives_for(0);
  if (!queue.empty() && length > length_of(queue.oldest().segments())) {
    return Verdict::receive_too_small;
  }
  Verdict verdict = take_receive(0);
  if (verdict == Verdict::done) verdict = fill_receive(0, header);
  if (verdict == Verdict::done) verdict = fill_receive(header.size(), payload);
  if (verdict != Verdict::done) return verdict;
  complete_message(request, static_cast<std::uint32_t>(length), [&](ibv_wc& entry) {
    entry.src_qp = source_qpn;
    entry.wc_flags = IBV_WC_GRH;
    entry.sl = routing_header_type(route);
  });
  return Verdict::done;
}

bool Executor::serves_reads(std::uint32_t srq_number) const {
  return endpoint_.attributes.max_dest_rd_atomic != 0 &&
         is_enabled(srq_number, IBV_ACCESS_REMOTE_READ);
}

MemoryView Executor::fence_reply() {
  static constinit std::array<std::uint8_t, sizeof(std::uint64_t)> zeros{};
  return {zeros.data(), nullptr};
}

Verdict Executor::accept_read(const Request& request, std::uint64_t first, std::uint64_t end) {
  if (!serves_reads(request.srq_number)) return Verdict::not_enabled;
  if (request.length > max_message_size) return Verdict::out_of_place;
  if (request.length == 0 || is_fence(request.key, request.address, request.length) ||
      find_remote(request.srq_number, request.key, request.address, request.length,
                  IBV_ACCESS_REMOTE_READ)) {
    return Verdict::done;
  }
  return hand_over_read(request, first, end);
}

Verdict Executor::run_atomic(const Request& request, const AtomicOperands& operands,
                             std::uint64_t& original) {
  const bool is_write = request.kind == Kind::atomic_write;
  const unsigned access = is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  if (endpoint_.attributes.max_dest_rd_atomic == 0) return Verdict::not_enabled;
  if (is_write && request.length != 8) return Verdict::out_of_place;
  if (request.address % 8 != 0) return Verdict::misaligned;
  if (!is_enabled(request.srq_number, access)) return Verdict::not_enabled;
  const MemoryView memory =
      find_remote(request.srq_number, request.key, request.address, 8, access);
  if (!memory) {
    if (!is_write) return Verdict::access_denied;
    return hand_over_write(request.srq_number, request.key, request.address, 8, 0,
                           {reinterpret_cast<const std::uint8_t*>(&operands.operand), 8});
  }
  // An iova can be aligned where the memory is not.
  if (memory.address() % 8 != 0) return Verdict::misaligned;

  using enum Atomic::Kind;
  const Atomic::Kind kind = is_write                          ? Atomic::Kind::store
                            : request.kind == Kind::fetch_add ? fetch_add
                                                              : compare_swap;
  const std::optional<std::uint64_t> found =
      memory.apply({kind, operands.operand, operands.compare});
  if (!found) return Verdict::access_denied;
  if (!is_write) original = *found;
  return Verdict::done;
}

Verdict Executor::take_receive(std::uint32_t srq_number) {
  ReceiveQueue* queue = receives_for(srq_number);
  if (queue == nullptr) return Verdict::not_enabled;
  if (receive_id_) return Verdict::done;
  if (queue->empty()) return Verdict::not_ready;
  if (kept_segments_.capacity() < queue->config().max_segments) reserve_segments(*queue);
  const ReceiveRequest& request = queue->take();
  receive_id_ = request.id;
  receive_segments_ = request.segments();
  return Verdict::done;
}

// Before the receive is taken, so that it is not lost if this throws.
[[gnu::noinline]] void Executor::reserve_segments(const ReceiveQueue& queue) {
  kept_segments_.reserve(queue.config().max_segments);
}

[[gnu::noinline]] void Executor::keep_receive() {
  if (receive_segments_.data() == kept_segments_.data()) return;
  kept_segments_.assign(receive_segments_.begin(), receive_segments_.end());
  receive_segments_ = kept_segments_;
}

Verdict Executor::fill_receive(std::uint64_t offset, Bytes data, More more) {
  if (offset + data.size() > std::min(length_of(receive_segments_), max_message_size)) {
    return Verdict::receive_too_small;
  }
  const LocalBuffer buffer{endpoint_.environment.memory, receives_for(srq_number_)->config().domain,
                           receive_segments_};
  return buffer.scatter(offset, data, more) ? Verdict::done : Verdict::receive_inaccessible;
}

void Executor::fail_receive(ibv_wc_status status) {
  if (receive_id_) complete_receive([status](ibv_wc& entry) { entry.status = status; });
}

void Executor::flush() {
  abandon_message();
  while (receive_id_ || !own_receives_.empty()) {
    if (!receive_id_) receive_id_ = own_receives_.take().id;
    fail_receive(IBV_WC_WR_FLUSH_ERR);
  }
}

void Executor::reset() {
  abandon_message();
  receive_id_.reset();
  interceptor_.reset();
  fault_ = wire::Fault::none;
}

}  // namespace verbline
