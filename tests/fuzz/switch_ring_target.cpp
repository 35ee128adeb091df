// A ring shared with the switch. Left alone it keeps packets whole and in order; whatever the other
// process writes into it, neither end leaves its bounds.
#include <cstring>
#include <deque>
#include <memory>

#include "fuzz/target.hpp"
#include "link/switch/packet_ring.hpp"

namespace verbline::fuzz {
namespace {

using namespace switching;

class SharedRing {
 public:
  explicit SharedRing(Input& input) : input_(input) {}

  void step() {
    switch (input_.below(6)) {
      case 0: return write();
      case 1: return static_cast<void>(writer_.publish());
      case 2: return read();
      case 3: return reader_.release();
      case 4: return reader_.set_sleeping(input_.flag());
      default: return scribble();
    }
  }

  void finish() {
    static_cast<void>(writer_.publish());
    while (take_one()) continue;
    require(!honest_ || (expected_.empty() && reader_.empty()), "every packet comes out");
  }

 private:
  // Starts near the end of the bytes or of the counters, where the trouble is.
  PacketRing& fresh_ring() {
    static const auto ring = std::make_unique<PacketRing>();
    std::memset(ring->bytes.data(), 0, ring->bytes.size());
    ring->written = ring->read = -static_cast<std::uint32_t>(cache_line * input_.byte());
    ring->sleeping = 0;
    return *ring;
  }

  void write() {
    const PacketLabel label{
        .header_size = static_cast<std::uint16_t>(wire::bth_size + 4 * input_.below(14)),
        .payload_size = static_cast<std::uint16_t>(input_.below(wire::max_payload_size + 1))};
    for (int left = input_.rarely() ? 255 : 1; left > 0; --left) {
      std::uint8_t* to = writer_.append(label);
      if (to == nullptr) return;
      require(lies_within({to, label.size()}, ring_.bytes), "the writer stays in the ring");
      to[0] = to[label.size() - 1] = ++mark_;
      expected_.emplace_back(label.size(), mark_);
    }
  }

  void read() {
    for (unsigned left = input_.byte(); left > 0 && take_one();) --left;
  }

  bool take_one() {
    PacketLabel label;
    const std::uint8_t* from = reader_.next(label);
    require(!honest_ || !reader_.corrupt(), "an honest writer is believed");
    if (from == nullptr) return false;
    require(label.size() >= wire::bth_size && label.header_size <= wire::max_header_size &&
                lies_within({from, label.size()}, ring_.bytes),
            "the reader stays in the ring");
    if (!honest_) return true;
    require(!expected_.empty() && expected_.front() == std::pair(label.size(), from[0]) &&
                from[label.size() - 1] == from[0],
            "packets come out whole and in order");
    expected_.pop_front();
    return true;
  }

  void scribble() {
    honest_ = false;
    const std::uint32_t near = (input_.flag() ? ring_.written : ring_.read).load() +
                               (input_.rarely() ? input_.number<std::uint32_t>() : input_.byte());
    if (input_.flag()) return (input_.flag() ? ring_.written : ring_.read).store(near);
    std::ranges::copy(input_.take(input_.below(8)), &ring_.bytes[near % PacketRing::capacity]);
  }

  Input& input_;
  PacketRing& ring_ = fresh_ring();
  RingReader reader_{ring_};
  RingWriter writer_{ring_};
  std::deque<std::pair<std::size_t, std::uint8_t>> expected_;
  std::uint8_t mark_ = 0;
  bool honest_ = true;
};

const Target target("switch_ring", [](Input input) {
  SharedRing ring(input);
  while (!input.empty()) ring.step();
  ring.finish();
});

}  // namespace
}  // namespace verbline::fuzz
