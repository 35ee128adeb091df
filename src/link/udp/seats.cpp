#include "link/udp/seats.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "link/system.hpp"

namespace verbline::udp {
namespace {

constexpr std::size_t seat_digits = 4;

std::string list_unix_sockets() {
  const Descriptor file(static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/net/unix", O_RDONLY | O_CLOEXEC)));
  std::string text;
  std::array<char, 4096> chunk;
  while (true) {
    const long size = system_call(SYS_read, file.get(), chunk.data(), chunk.size());
    if (size <= 0) return text;
    text.append(chunk.data(), size);
  }
}

}  // namespace

SeatBoard::SeatBoard(const Address& address)
    : prefix_(fmt::format("{}seat/{}/", name_prefix(), address.to_string())) {}

void SeatBoard::announce(std::span<const Seat> seats) {
  for (const Seat seat : seats) {
    if (is_ours(seat)) continue;
    Descriptor socket = open_socket(AF_UNIX, SOCK_DGRAM);
    if (!socket || AbstractName(name_of(seat)).bind(socket.get()) != 0) continue;
    move_aside(socket);
    ours_.push_back({seat, std::move(socket)});
  }
  std::erase_if(ours_, [seats](const Announced& announced) {
    return std::ranges::find(seats, announced.seat) == seats.end();
  });
}

std::vector<Seat> SeatBoard::read_others() const {
  const std::string text = list_unix_sockets();
  const std::string marker = " @" + prefix_;
  std::vector<Seat> seats;
  for (std::size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at)) {
    at += marker.size();
    const std::string_view digits = std::string_view(text).substr(at, seat_digits);
    std::uint16_t value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value, 16).ec != std::errc()) continue;
    const Seat seat{static_cast<std::uint8_t>(value >> 8), static_cast<std::uint8_t>(value)};
    if (!is_ours(seat)) seats.push_back(seat);
  }
  std::ranges::sort(seats);
  seats.erase(std::ranges::unique(seats).begin(), seats.end());
  return seats;
}

bool SeatBoard::all_remain(std::span<const Seat> seats) const {
  const Descriptor socket = open_socket(AF_UNIX, SOCK_DGRAM);
  return std::ranges::none_of(seats, [&](Seat seat) {
    return AbstractName(name_of(seat)).connect(socket.get()) == ECONNREFUSED;
  });
}

std::string SeatBoard::name_of(Seat seat) const {
  return fmt::format("{}{:02x}{:02x}", prefix_, seat.index, seat.block);
}

bool SeatBoard::is_ours(Seat seat) const {
  return std::ranges::find(ours_, seat, &Announced::seat) != ours_.end();
}

}  // namespace verbline::udp
