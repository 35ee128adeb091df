// A ring all-reduce of 64-bit sums. Each rank starts one part of the buffer, slice by slice. A
// slice goes round once collecting every rank's numbers, and once more handing out the sum.
#include <algorithm>
#include <cerrno>
#include <span>

#include "base/failure.hpp"
#include "base/ring.hpp"
#include "sim/cluster.hpp"
#include "sim/workload.hpp"

namespace verbline::sim {
namespace {

using Word = std::uint64_t;

// Like a collective library with its staging buffers, a rank has only so much in the ring.
constexpr std::uint64_t bytes_in_ring_per_rank = 2 << 20;
constexpr std::uint64_t max_slices_in_ring_per_rank = 4096;

std::span<Word> words_in(MutableBytes bytes) {
  return {reinterpret_cast<Word*>(bytes.data()), bytes.size() / sizeof(Word)};
}

// A rank's input is computed when it is needed: the slice's noise plus this.
Word bias_of(unsigned rank) { return SeededRandom(rank).next(); }

// Flow r leads from rank r to the next. A tag counts slices, and below that the hops made.
class AllReduce final : public Workload {
 public:
  AllReduce(const Scenario& scenario, const std::vector<unsigned>& hosts)
      : hosts_(hosts),
        ranks_(scenario.hosts),
        hops_(2 * (ranks_ - 1)),
        slice_bytes_(scenario.message_bytes),
        part_bytes_(((scenario.bytes - 1) / (ranks_ * sizeof(Word)) + 1) * sizeof(Word)),
        slices_in_ring_(std::clamp<std::uint64_t>(
            (std::min(part_bytes_, bytes_in_ring_per_rank) - 1) / slice_bytes_ + 1, 1,
            max_slices_in_ring_per_rank)),
        outgoing_(ranks_),
        slices_started_(ranks_) {
    for (unsigned rank = 0; rank < ranks_; ++rank) total_bias_ += bias_of(rank);
  }

  Plan plan() const override {
    Plan plan{.busy_flows = ranks_, .buffers_kept = ranks_ * slices_in_ring_};
    for (unsigned rank = 0; rank < ranks_; ++rank) {
      plan.flows.push_back({hosts_[rank], hosts_[(rank + 1) % ranks_], hops_ * part_bytes_});
    }
    return plan;
  }

  void start(Cluster& cluster) override {
    for (unsigned rank = 0; rank < ranks_; ++rank) {
      for (std::uint64_t i = 0; i < slices_in_ring_; ++i) start_slice(cluster, rank);
    }
  }

  std::optional<Message> next_message(Cluster& /*cluster*/, unsigned flow) override {
    if (outgoing_[flow].empty()) return std::nullopt;
    return outgoing_[flow].pop_front();
  }

  void on_sent(Cluster& cluster, unsigned /*flow*/, const Message& message) override {
    cluster.release(message.data);
  }

  void on_arrival(Cluster& cluster, unsigned flow, const Message& message) override {
    const unsigned rank = (flow + 1) % ranks_;
    const std::uint64_t slice = message.tag / hops_;
    const std::uint64_t hops_made = message.tag % hops_ + 1;
    if (hops_made < ranks_) add_input(cluster, rank, slice, message.data);
    if (hops_made >= ranks_ - 1) check_sum(cluster, rank, slice, message.data);
    if (hops_made < hops_) return pass_on(cluster, rank, {message.data, message.tag + 1});
    cluster.release(message.data);
    start_slice(cluster, rank);
  }

 private:
  void start_slice(Cluster& cluster, unsigned rank) {
    const std::uint64_t offset = slices_started_[rank] * slice_bytes_;
    if (offset >= part_bytes_) return;
    const std::uint64_t slice = slices_started_[rank]++ * ranks_ + rank;
    const MutableBytes data = cluster.take_buffer(std::min(slice_bytes_, part_bytes_ - offset));
    std::ranges::fill(words_in(data), 0);
    add_input(cluster, rank, slice, data);
    pass_on(cluster, rank, {data, slice * hops_});
  }

  void pass_on(Cluster& cluster, unsigned rank, const Message& message) {
    outgoing_[rank].push_back(message);
    cluster.pump(rank);
  }

  static void add_input(Cluster& cluster, unsigned rank, std::uint64_t slice, MutableBytes data) {
    const Word* noise = words_in(cluster.noise(slice, data.size())).data();
    const Word bias = bias_of(rank);
    for (Word& sum : words_in(data)) sum += *noise++ + bias;
  }

  void check_sum(Cluster& cluster, unsigned rank, std::uint64_t slice, MutableBytes data) const {
    const Word* noise = words_in(cluster.noise(slice, data.size())).data();
    Word wrong = 0;
    for (const Word sum : words_in(data)) wrong |= sum ^ (*noise++ * ranks_ + total_bias_);
    if (wrong == 0) return;
    throw Failure(EBADMSG, "host {} has a wrong sum; report this fault", hosts_[rank]);
  }

  std::vector<unsigned> hosts_;
  unsigned ranks_;
  std::uint64_t hops_;
  std::uint64_t slice_bytes_;
  // The buffer is padded so that all parts are equal.
  std::uint64_t part_bytes_;
  std::uint64_t slices_in_ring_;
  Word total_bias_ = 0;
  std::vector<Ring<Message>> outgoing_;
  std::vector<std::uint64_t> slices_started_;
};

}  // namespace

std::unique_ptr<Workload> make_all_reduce(const Scenario& scenario,
                                          const std::vector<unsigned>& hosts) {
  return std::make_unique<AllReduce>(scenario, hosts);
}

}  // namespace verbline::sim
