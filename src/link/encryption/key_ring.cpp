#include "link/encryption/key_ring.hpp"

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "link/encryption/key_file.hpp"

namespace verbline::encryption {
namespace {

constexpr Duration look_interval = 500ms;
constexpr std::string_view id_label = "verbline 1 key id";
constexpr std::string_view traffic_label = "verbline 1 traffic";

Secret traffic_secret(const MasterKey& master, const wire::SealedHeader& header) {
  std::array<std::uint8_t, traffic_label.size() + 4> info;
  std::copy_n(traffic_label.data(), traffic_label.size(), info.data());
  store_big_endian<4>(&info[traffic_label.size()], header.counter >> TrafficKey::stretch_bits);
  return derive(master.secret, header.session, info);
}

std::uint32_t id_of(const Secret& secret) {
  const Bytes info(reinterpret_cast<const std::uint8_t*>(id_label.data()), id_label.size());
  return load_big_endian<std::uint32_t, 3>(derive(secret, wire::SessionId{}, info).bytes.data());
}

auto associated_data(const Route& route, const std::uint8_t* header) {
  // The byte of the base header in which switches may signal congestion.
  constexpr std::size_t variant_at = 4;
  std::array<std::uint8_t, wire::sealed_header_size + 2 * sizeof(Address::bytes)> data;
  auto* to = std::copy_n(header, wire::sealed_header_size, data.data());
  to = copy_bytes(route.source.bytes, to);
  copy_bytes(route.destination.bytes, to);
  data[variant_at] = 0;
  return data;
}

}  // namespace

MasterKey::MasterKey(const Secret& given) : secret(given), id(id_of(given)) {}

TrafficKey::TrafficKey(const MasterKey& master, const wire::SealedHeader& header, Cipher::Use use)
    : cipher_(traffic_secret(master, header), use),
      master_id_(master.id),
      stretch_(header.counter >> stretch_bits) {}

bool TrafficKey::seal(const Route& route, const std::uint8_t* header, std::uint64_t counter,
                      MutableBytes text) {
  return cipher_.seal(counter, associated_data(route, header), text);
}

bool TrafficKey::open(const InPacket& packet, std::uint64_t counter, std::uint8_t* to) {
  return cipher_.open(counter, associated_data(packet.route, packet.bytes.data()),
                      packet.bytes.subspan(wire::sealed_header_size), to);
}

KeyRing::KeyRing(std::string path, Instant now)
    : path_(std::move(path)), seen_(read_key_file(path_)), next_look_(now + look_interval) {
  adopt(seen_);
}

const MasterKey* KeyRing::find(std::uint32_t id) const {
  const auto found = std::ranges::find(keys_, id, &MasterKey::id);
  return found == keys_.end() ? nullptr : &*found;
}

void KeyRing::adopt(const std::vector<Secret>& secrets) {
  std::vector<MasterKey> keys(secrets.begin(), secrets.end());
  for (const MasterKey& key : keys) {
    if (std::ranges::count(keys, key.id, &MasterKey::id) == 1) continue;
    throw Failure(EINVAL, "two keys in {} happen to have one id; replace the newer", path_);
  }
  keys_ = std::move(keys);
}

// Only what two looks in a row agree on counts, since the file may be in the middle of a copy.
bool KeyRing::refresh(Instant now) {
  next_look_ = now + look_interval;
  const std::vector<Secret> before = std::exchange(seen_, {});
  try {
    seen_ = read_key_file(path_);
    const bool settled = seen_ == before;
    const bool changed = settled && !std::ranges::equal(seen_, keys_, {}, {}, &MasterKey::secret);
    if (changed) {
      adopt(seen_);
      log::info("took {} keys from {}, and seals with {:06x}", keys_.size(), path_, sealing().id);
    }
    failures_ = 0;
    return changed;
  } catch (const Failure& failure) {
    if (++failures_ == 2) log::error("the old keys stay in use: {}", failure.what());
    return false;
  }
}

}  // namespace verbline::encryption
