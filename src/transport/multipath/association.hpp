#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/timer_queue.hpp"
#include "transport/multipath/arrivals.hpp"
#include "transport/multipath/pairs.hpp"
#include "transport/multipath/receive_stream.hpp"
#include "transport/multipath/recovery.hpp"
#include "transport/multipath/send_stream.hpp"
#include "wire/mad.hpp"

namespace verbline::multipath {

class Associations;
class Connection;

// Joins two engines, and carries all their reliable queue pairs as one ordered stream of records
// each way. It is named by an ID that nobody can guess, and not by addresses.
//
// It is made unbound, bound to the peer's by an exchange of offers, and started by its first
// connection. It ends a while after its last Hold.
class Association final : private Timer,
                          private Sender,
                          private Acknowledger,
                          private RecordReader::Target {
 public:
  // Keeps an association.
  class Hold {
   public:
    Hold() = default;
    explicit Hold(Association& association) : held_(&association) { ++held_->holds_; }
    Hold(Hold&& other) noexcept : held_(std::exchange(other.held_, nullptr)) {}
    Hold& operator=(Hold other) noexcept {
      std::swap(held_, other.held_);
      return *this;
    }
    ~Hold() {
      if (held_ != nullptr && --held_->holds_ == 0) held_->on_released();
    }

    Association* get() const { return held_; }
    Association* operator->() const { return held_; }
    Association& operator*() const { return *held_; }

   private:
    Association* held_ = nullptr;
  };

  Association(Associations& table, const PeerKey& key, std::uint64_t id);
  ~Association() override = default;

  // The addresses are those of the queue pair that made it.
  const PeerKey& key() const { return key_; }
  std::uint64_t id() const { return id_; }
  // Zero until it is bound.
  std::uint64_t peer_id() const { return peer_id_; }
  bool is_broken() const { return broken_; }
  bool is_in_use() const { return !members_.empty(); }
  const Pairs& pairs() const { return pairs_; }
  std::size_t in_flight() const { return recovery_.in_flight(); }
  // What the peer lets us have in flight.
  std::size_t credit() const { return credit_; }
  // A turn must wait for an acknowledgement.
  bool is_window_full() const;

  // `route` is the way back to the sender of the offer.
  void bind(std::uint64_t peer_id, const Route& route);
  // An offer of ours has been answered. If that was not portable, other source ports get through.
  void on_answer(const Route& route, std::optional<Duration> round_trip, std::uint8_t credit);
  void receive(const wire::Frame& frame, const InPacket& packet);
  // Sends a datagram for queue pair 1 the way that the association now goes.
  void forward(const wire::Mad& mad);
  void on_new_addresses();
  // Fails every connection. The cause reads "what happened; what to do".
  void break_off(const char* cause);
  // When the peer last took any of our stream, if it has been silent since. Otherwise never.
  Instant stalled_since() const;

  // ---- Migration. docs/protocol.md has the rules.
  // Asks the peer to wait so long for us. True once it has heard; call it until then.
  bool pause(Duration limit);
  // Both ends are in this process, so they move together.
  void mark_internal() { is_internal_ = true; }
  void cancel_pause();
  // After a pause, from whichever addresses the host now has.
  void resume();
  bool is_resuming() const { return resumption_ != 0; }
  // One end is paused, or has only just come back, so silence is no fault.
  bool is_suspended() const { return network_.now() < suspended_until_; }

  // The rest is for connections.
  void add_member(ListHook<Connection>& hook);
  // No more of its records are sent or read.
  void forget(const Connection& connection);
  SendStream& stream() { return out_; }
  void wait_for_turn(ListHook<Connection>& hook);
  // Moves a connection's share of the backlog from `charged` to `bytes`.
  void charge(std::size_t& charged, std::size_t bytes) {
    backlog_ += bytes - std::exchange(charged, bytes);
  }
  // The connection's `executed` record goes with the next frame, which `need` may hasten.
  void owe_ack(ListHook<Connection>& hook, AckNeed need);
  void release_ack() override { schedule_ack(false); }
  // When the peer last took more of our stream, and when we last got more of its own.
  Instant last_delivery() const { return last_progress_; }
  Instant last_reception() const { return last_reception_; }
  // NAT may have dropped the peer's mapping, which only the peer's next keepalive can renew.
  bool awaits_keepalive() const;
  // Starts probing again, if it had given the peer up.
  void insist();

 private:
  friend class Associations;

  // A small frame that waits for the next burst.
  struct Control {
    wire::FrameKind kind = wire::FrameKind::ack;
    bool is_probe = false;
    std::uint8_t pair = 0;
    Route route;
    wire::PathToken token;
    std::size_t size = 0;
  };

  // association.cpp
  void on_released();
  void on_frame(const wire::Frame& frame, const InPacket& packet);
  bool on_data(const wire::Frame& frame);
  void on_side_piece(const wire::SidePiece& piece);
  void on_challenge(const wire::Frame& frame, const InPacket& packet);
  void note_ack_need(const wire::FrameHeader& header);
  void set_credit(std::uint8_t code);
  void on_record(const wire::Record& record, Bytes first) override;
  void on_more(Bytes piece) override;
  Connection* find(std::uint32_t qpn, std::uint32_t tag);
  void on_timer(Instant now) override;
  void run_timers(Instant now);
  void on_silence(Instant now);
  bool is_awaited() const;
  void queue_probes();
  void queue_challenges();
  void queue(const Control& control);
  void offer_addresses();
  void schedule();
  void schedule_ack(bool may_hold);

  // association_migration.cpp
  void write_pause(Duration limit);
  void on_pause(Duration limit);
  // False if the frame must be dropped.
  bool admits(const wire::Frame& frame);
  void on_resumed();
  void try_to_resume();

  // association_sending.cpp
  bool has_data() {
    return out_.has_lost() || out_.unsent() > 0 || (!waiting_.empty() && out_.has_room());
  }
  std::size_t choose_pair();
  void take_turn() override;
  void send_data(std::size_t pair);
  void resend(std::size_t pair, std::size_t bytes);
  void fill(std::size_t bytes, std::size_t pair);
  void write_acks();
  void send_unsent(std::size_t pair, std::size_t bytes);
  void send_range(std::size_t pair, std::uint8_t path, Range range, bool is_resend, bool is_light);
  void add_frames(wire::FrameHeader header, const Route& route, Flight& flight);
  // Returns its cost.
  std::size_t send_side_piece(std::size_t pair, Connection& connection);
  void end_turn(AddressPair& pair, const Flight& flight);
  void send_ack() override;
  void send_report(const Route& route, bool is_probe);
  void send_control(const Control& control);
  void send_forwarded(const Route& route);
  wire::FrameHeader header_for(wire::FrameKind kind, const Route& route);
  Route route_of(const AddressPair& pair, std::uint8_t path) const;
  void on_ack_sent();

  Associations& table_;
  Network& network_;
  const PeerKey key_;
  const std::uint64_t id_;
  std::uint64_t peer_id_ = 0;
  unsigned holds_ = 0;
  bool started_ = false;
  bool broken_ = false;
  Instant end_ = never;

  Pairs pairs_;
  SendStream out_;
  Recovery recovery_;
  RecordReader reader_{*this};
  ReceiveStream in_;
  Arrivals arrivals_;

  IntrusiveList<Connection> members_;
  IntrusiveList<Connection> waiting_;
  IntrusiveList<Connection> owing_;
  // Whose record is being read, and whose was read last.
  Connection* reading_ = nullptr;
  Connection* last_read_ = nullptr;
  ListHook<Sender> ready_hook_{this};
  ListHook<Acknowledger> ack_hook_{this};

  // Sending.
  std::size_t backlog_ = 0;
  std::uint8_t credit_code_;
  std::size_t credit_;
  // Those of the queue pair that wrote last.
  std::uint8_t traffic_class_ = ecn::capable;
  std::uint8_t hop_limit_ = 64;
  // The stream holds none but the association's own records from here on.
  std::uint64_t light_from_ = 0;
  // Sent since an acknowledgement was last asked for.
  std::size_t unrequested_ = 0;
  unsigned stuck_resends_ = 0;
  Instant paused_until_;
  Instant last_progress_;
  Instant next_revival_;
  Ring<Control> controls_;
  Ring<wire::Mad> forwarded_;
  std::vector<Address> offered_;

  // Acknowledging.
  AckNeed ack_need_ = AckNeed::none;
  Instant ack_due_ = never;
  std::uint32_t unacknowledged_turns_ = 0;
  // Among the senders that share the engine's credit.
  ListHook<Association> active_hook_{this};

  // Keeping the pairs alive.
  Instant last_heard_;
  Instant last_reception_;
  Instant next_check_ = never;
  bool review_due_ = false;
  // A frame has got in without being an answer, so no firewall needs keeping open.
  bool is_exposed_ = false;
  bool peer_is_translated_ = false;

  // Migrating.
  // Where our pause record ends, or zero.
  std::uint64_t pause_end_ = 0;
  // Random while we resume, and names this copy of the process. Likewise the peer's.
  std::uint64_t resumption_ = 0;
  std::uint64_t peer_resumption_ = 0;
  Instant suspended_until_;
  bool peer_has_paused_ = false;
  bool is_internal_ = false;
};

}  // namespace verbline::multipath
