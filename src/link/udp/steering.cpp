#include "link/udp/steering.hpp"

#include <algorithm>
#include <array>

#include "link/datagram.hpp"
#include "link/system.hpp"
#include "link/udp/steering_program.hpp"

namespace verbline::udp {
namespace {

// Checks grow rarer with the number of seats, which keeps their cost per process constant.
constexpr Duration check_interval_per_seat = 50ms;
constexpr Duration repair_interval = 20ms;
// Allows for sockets whose owners have not announced them yet.
constexpr std::size_t spare_probes = 4;
constexpr std::size_t index_count = 256;
constexpr int publish_attempts = 4;

std::uint8_t first_free_index(std::span<const Seat> sorted) {
  std::uint8_t index = 0;
  for (const Seat seat : sorted) {
    if (seat.index == index) ++index;
  }
  return index;
}

}  // namespace

Steering::Steering(int socket, const LocalAddress& local, std::vector<std::uint8_t> blocks)
    : socket_(socket), local_(local), blocks_(std::move(blocks)), board_(local.address) {
  find_index();
}

void Steering::set_blocks(std::vector<std::uint8_t> blocks) {
  blocks_ = std::move(blocks);
  others_ = board_.read_others();
  publish();
}

bool Steering::is_probe(const InPacket& packet) {
  return load_big_endian<std::uint16_t>(&packet.bytes[wire::qpn_block_offset]) == probe_qpn >> 8;
}

// A probe gets here if it has our index or, by hash, if it has one beyond the last socket's. Since
// an index only ever falls, the lowest probe tells it, whoever sent it.
void Steering::on_probe(const InPacket& packet) {
  if (packet.route.source != local_.address) return;
  const std::uint8_t index = packet.bytes[wire::qpn_block_offset + 2];
  lowest_probe_ = std::min(index, lowest_probe_.value_or(index));
}

Instant Steering::deadline() const {
  if (lowest_probe_.value_or(index_) != index_) return {};
  return std::min(misdirected_ && attached_ ? next_repair_ : never,
                  index_ > 0 ? next_check_ : never);
}

void Steering::on_deadline(Instant now) {
  if (lowest_probe_.value_or(index_) != index_) {
    index_ = *lowest_probe_;
    others_ = board_.read_others();
    publish();
  } else if (misdirected_ && now >= next_repair_) {
    next_repair_ = now + repair_interval;
    find_index();
  } else if (index_ > 0 && now >= next_check_) {
    // Nobody tells us that we have moved if our packets now go to a stopped process.
    if (!board_.all_remain(others_)) {
      others_ = board_.read_others();
      send_probes(index_);
    }
    next_check_ = now + check_interval_per_seat * (others_.size() + 1);
  }
}

void Steering::find_index() {
  misdirected_ = false;
  lowest_probe_.reset();
  others_ = board_.read_others();
  index_ = first_free_index(others_);
  publish();
  if (!others_.empty()) send_probes(std::min(others_.size() + 1 + spare_probes, index_count));
}

// A probe is a well-formed empty SEND, so that it raises no alarm in a capture.
void Steering::send_probes(std::size_t count) const {
  SocketAddress self(local_.address, wire::roce_port, local_.interface);
  const Route route{.source = local_.address, .destination = local_.address};
  for (std::uint32_t index = 0; index < count; ++index) {
    std::array<std::uint8_t, wire::bth_size + wire::icrc_size> probe{};
    wire::write_base({.opcode = opcode_of(wire::Service::uc, wire::Operation::send_only),
                      .destination_qpn = probe_qpn + index},
                     0, probe.data());
    seal(probe, route, wire::roce_port, 0);
    system_call(SYS_sendto, socket_, probe.data(), probe.size(), 0, self.data(), self.size());
  }
}

// There is no lock. Whoever attaches last has looked again afterwards, and so has missed nobody.
void Steering::publish() {
  std::vector<Seat> ours;
  ours.reserve(blocks_.size());
  for (const std::uint8_t block : blocks_) ours.push_back({index_, block});
  if (ours.empty()) ours.push_back({index_, 0});
  board_.announce(ours);
  for (int attempt = 0; attempt < publish_attempts; ++attempt) {
    std::vector<Seat> all = ours;
    all.insert(all.end(), others_.begin(), others_.end());
    attached_ = attach_steering_program(socket_, all);
    const std::vector<Seat> before = std::exchange(others_, board_.read_others());
    if (others_ == before) break;
  }
}

}  // namespace verbline::udp
