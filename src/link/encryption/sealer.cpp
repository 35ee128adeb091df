#include "link/encryption/sealer.hpp"

#include <sys/mman.h>

#include <new>

#include "base/random.hpp"

namespace verbline::encryption {
namespace {

constexpr Duration mark_interval = 500us;

bool* map_page_wiped_on_fork() {
  void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  // Where a sandbox lacks this, the fork handlers still give the child a link of its own.
  madvise(page, 1, MADV_WIPEONFORK);
  return static_cast<bool*>(page);
}

}  // namespace

void Sealer::Unmap::operator()(bool* page) const { munmap(page, 1); }

Sealer::Sealer(const KeyRing& keys) : keys_(keys), session_is_ours_(map_page_wiped_on_fork()) {
  start_session();
}

void Sealer::start_session() {
  // A new generator, since a child would share the pool of one that was kept.
  SystemEntropy entropy;
  store_big_endian<8>(session_.data(), entropy.next());
  store_big_endian<8>(&session_[8], entropy.next());
  key_ = {};
  *session_is_ours_ = true;
}

void Sealer::prepare(Instant now) {
  if (!*session_is_ours_) start_session();
  if (now < next_mark_) return;
  next_mark_ = now + mark_interval;
  while (!marks_.empty() && now - marks_.front().time > longest_memory) marks_.pop_front();
  marks_.push_back({now, counter_});
}

bool Sealer::seal(wire::SealedHeader header, MutableBytes text, OutPacket& out) {
  header.key_id = keys_.sealing().id;
  header.session = session_;
  // At a billion packets a second, its 56 bits last two years; a link sends a hundredth of that.
  header.counter = counter_++;
  if (!key_.covers(header)) key_ = TrafficKey(keys_.sealing(), header, Cipher::Use::sealing);
  header.write(out.header.data());
  out.header_size = wire::sealed_header_size;
  out.payload_size = static_cast<std::uint32_t>(text.size() + wire::sealed_tag_size);
  return key_.seal(out.route, out.header.data(), header.counter, text);
}

std::uint64_t Sealer::first_counter_since(Instant time) const {
  std::uint64_t first = counter_;
  for (std::size_t i = marks_.size(); i-- > 0 && marks_[i].time >= time;) first = marks_[i].counter;
  return first;
}

}  // namespace verbline::encryption
