#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "link/link.hpp"
#include "qp/environment.hpp"
#include "qp/queue_pair.hpp"
#include "runtime/engine/management_service.hpp"
#include "runtime/engine/multicast_groups.hpp"
#include "runtime/engine/queue_pair_table.hpp"
#include "runtime/engine/statistics.hpp"
#include "transport/group/end.hpp"
#include "transport/local/pipes.hpp"
#include "transport/network/network_transport.hpp"

namespace verbline {

// Runs queue pairs over a link, and through memory to the engines of its own host. It has no
// thread, lock or clock: one caller at a time tells it the time. Set-up calls throw Failure.
// Whatever a call or a post gives rise to leaves with the next poll() or transmit().
class Engine {
 public:
  // Engines of one process share `memory`. Without it, the engine has a table of its own.
  // Without a rendezvous, everything goes over the link.
  Engine(Link& link, Entropy& entropy, const TransportConfig& config = {},
         MemoryTable* memory = nullptr, local::Rendezvous* rendezvous = nullptr);

  MemoryTable& memory() { return environment_.memory; }
  MulticastGroups& multicast() { return multicast_; }
  ManagementService& management() { return management_; }
  // Lets UD queue pairs receive on an address.
  void listen(const Address& local);
  // That of the link, and whether memory is used beside it.
  std::string link_name() const;
  Network& network() { return network_; }
  multipath::Associations& associations() { return associations_; }
  group::Directory& groups() { return groups_; }
  // The host has gained or lost an address.
  void on_new_addresses();
  void set_port_down(bool down);
  const TransportCounters& counters() const { return environment_.counters; }
  Statistics statistics() const;
  Instant now() const { return environment_.now; }
  std::uint64_t requests_received() const { return environment_.requests_received; }
  std::uint64_t sends_received() const { return environment_.sends_received; }
  Instant unfinished_write() const { return environment_.unfinished_write; }

  // For a checkpoint: moves connections from shared memory to the network, and asks their peers to
  // wait so long. Call it until nothing is awaited. Throws Failure if a connection cannot pause.
  struct Pausing {
    // Whose answer is awaited.
    std::optional<Address> awaited;
    // How many queue pairs would work only at the same address.
    std::size_t fixed = 0;
  };
  Pausing pause(Duration limit, const std::function<bool(host::Block)>& is_own);
  void cancel_pause();
  void close_pipes();
  void resume(Instant now);
  bool is_resuming() const;

  // Takes its block of queue pair numbers now, and not at first need.
  void claim_block() { queue_pairs_.home_block(); }
  QueuePair& create_queue_pair(const QueuePairConfig& config);
  // `source` is the address that ah_attr.grh.sgid_index stands for, if the mask has IBV_QP_AV.
  void modify_queue_pair(QueuePair& queue_pair, const ibv_qp_attr& change, int mask,
                         const Address& source = {});
  void destroy_queue_pair(QueuePair& queue_pair);
  QueuePair* find_queue_pair(std::uint32_t qpn) const { return queue_pairs_.find(qpn); }

  // Returns the queue's number, by which XRC requests name it.
  std::uint32_t create_shared_receives(const ReceiveQueueConfig& config);
  ReceiveQueue& shared_receives(std::uint32_t number) {
    return *environment_.shared_receives.find(number);
  }
  void destroy_shared_receives(std::uint32_t number) { environment_.shared_receives.erase(number); }

  // Receives a burst, fires timers and sends a burst. True if any packet came or went.
  bool poll(Instant now);
  // Only sends. True if any packet went.
  bool transmit(Instant now);
  // The same for a caller that will post or poll again at once: what has been posted and would not
  // fill a batch stays behind.
  bool transmit_batches(Instant now);
  // Serves only the peers on this host, with no clock and no system call. True if anything moved.
  bool poll_local() {
    if (!local_ || !local_->poll()) return false;
    if (!environment_.unsettled.empty()) settle();
    return true;
  }
  // False while poll_local() does all that is urgent, and a post needs no transmit().
  bool needs_clock() const { return !local_only_ || local_->has_copied_bulk() || has_output(); }
  // Whether transmit() has anything to do.
  bool has_output() const {
    return !environment_.unsettled.empty() || !network_.ready.empty() || !network_.acks_due.empty();
  }
  // Turns readable when a peer on this host has waited for us; -1 if there can be none.
  int doorbell() const { return local_ ? local_->rendezvous().doorbell() : -1; }
  bool peer_shares_core() const { return local_ && local_->peer_shares_core(); }

  // While this is on, the acknowledgement of a whole message waits for release_acks().
  void hold_acks(bool on) { network_.may_hold_acks = on; }
  bool holds_acks() const { return !network_.acks_held.empty(); }
  // They leave with the next transmit(), inside its requests where they can.
  void release_acks() {
    while (holds_acks()) network_.acks_held.front().release_ack();
  }

  // When poll() has work even if no packet arrives. May be in the past. Only for a caller that
  // means to sleep, since it makes others wake us.
  Instant deadline() const;
  // Makes the next poll read the link and every pipe, however quiet they have been.
  void look_everywhere() const { static_cast<void>(deadline()); }
  // Whether all that has been posted is little, and is queued behind work in flight. Unreliable
  // work, to which nothing answers, waits only in a long run of posts.
  bool posts_can_wait(bool in_long_run) const;

 private:
  std::unique_ptr<Transport> make_transport(QueuePair& queue_pair);
  std::unique_ptr<Transport> make_network_transport(QueuePair& queue_pair);
  bool is_link_due() const;
  std::span<const InPacket> receive();
  void dispatch(const InPacket& packet);
  void deliver(QueuePair& queue_pair, const InPacket& packet);
  multipath::Connection* find_connection(std::uint32_t qpn, std::uint32_t tag,
                                         multipath::Association& association);
  void settle();
  // No turn starts once less than `least_unsent` of what was posted is left.
  bool send_all(std::size_t least_unsent);
  bool send_burst(std::size_t least_unsent);
  void fill_turns(std::size_t least_unsent);
  void conclude(QueuePair& queue_pair);

  Link& link_;
  MemoryTable own_memory_;
  Environment environment_;
  Network network_;
  multipath::Associations associations_;
  group::Directory groups_{network_};
  std::unique_ptr<local::Pipes> local_;
  QueuePairTable queue_pairs_;
  ManagementService management_;
  MulticastGroups multicast_;
  bool link_full_ = false;
  // Peers on this host are busy, and the link is not.
  bool local_only_ = false;
  mutable bool may_sleep_ = false;
  Instant last_local_traffic_;
  Instant last_link_traffic_;
  Instant last_link_poll_;
  unsigned polls_without_timers_ = 0;
};

}  // namespace verbline
