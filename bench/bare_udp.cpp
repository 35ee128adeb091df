// The bare loop of bare_loop.hpp on UDP, with full GSO batches, GRO and polling. Its sockets are
// connected, which spares a route look-up that RoCEv2 cannot avoid. WHERE is the server's IPv4
// address.
#include <arpa/inet.h>
#include <netinet/udp.h>

#include <array>

#include "bare_loop.hpp"
#include "base/descriptor.hpp"
#include "wire/crc32.hpp"

namespace verbline::bare {
namespace {

constexpr std::uint16_t server_port = 14791;
constexpr std::size_t header_size = 12;
constexpr std::size_t crc_size = 4;
constexpr std::size_t segment_size = header_size + block_size + crc_size;
constexpr std::size_t segments_per_batch = 15;

class UdpPort {
 public:
  UdpPort(const char* where, bool is_server)
      : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0)), connected_(!is_server) {
    sockaddr_in server{.sin_family = AF_INET, .sin_port = htons(server_port)};
    require(inet_pton(AF_INET, where, &server.sin_addr) == 1, "ADDRESS is not an IPv4 address");
    set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
    set(SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20);
    set(SOL_SOCKET, SO_SNDBUF, 1 << 20);
    require(set(IPPROTO_UDP, UDP_GRO, 1) && set(IPPROTO_UDP, UDP_SEGMENT, segment_size),
            "this kernel has no UDP GSO or GRO");
    const auto* const name = reinterpret_cast<const sockaddr*>(&server);
    require((is_server ? bind : connect)(socket_.get(), name, sizeof server) == 0,
            "the address cannot be used");
  }

  void send(Kind kind, const void* payload) {
    ::send(socket_.get(), out_.data(), write(kind, payload, ping_size, out_.data()), 0);
  }

  // Gathering from the message with an iovec for each piece is no faster than this copy.
  void send_blocks(const std::uint8_t* message) {
    for (std::size_t i = 0; i < segments_per_batch; ++i) {
      write(Kind::data, message + next_block_++ * block_size % message_size, block_size,
            &out_[i * segment_size]);
    }
    ::send(socket_.get(), out_.data(), out_.size(), 0);
  }

  template <typename Take>
  void receive(Take take) {
    const ssize_t size =
        connected_ ? recv(socket_.get(), in_.data(), in_.size(), 0) : meet_client();
    for (ssize_t offset = 0; offset < size; offset += segment_size) {
      const std::uint8_t* const packet = &in_[offset];
      const std::size_t length = std::min<std::size_t>(segment_size, size - offset);
      require(length >= header_size + ping_size + crc_size, "a packet is too short");
      const std::uint32_t crc = wire::crc32(0, {packet, length - crc_size});
      require(std::memcmp(packet + length - crc_size, &crc, crc_size) == 0, "a checksum is wrong");
      take(Kind{packet[0]}, packet + header_size, length - header_size - crc_size);
    }
  }

 private:
  bool set(int level, int name, int value) {
    return setsockopt(socket_.get(), level, name, &value, sizeof value) == 0;
  }

  static std::size_t write(Kind kind, const void* payload, std::size_t size, std::uint8_t* to) {
    to[0] = static_cast<std::uint8_t>(kind);
    const std::uint32_t crc =
        wire::copy_with_crc32(wire::crc32(0, {to, header_size}),
                              {static_cast<const std::uint8_t*>(payload), size}, to + header_size);
    std::memcpy(to + header_size + size, &crc, crc_size);
    return header_size + size + crc_size;
  }

  ssize_t meet_client() {
    sockaddr client{};
    socklen_t length = sizeof client;
    const ssize_t size = recvfrom(socket_.get(), in_.data(), in_.size(), 0, &client, &length);
    connected_ = size > 0 && connect(socket_.get(), &client, length) == 0;
    return size;
  }

  Descriptor socket_;
  bool connected_;
  std::size_t next_block_ = 0;
  alignas(64) std::array<std::uint8_t, segments_per_batch * segment_size> out_{};
  alignas(64) std::array<std::uint8_t, 65536> in_{};
};

}  // namespace
}  // namespace verbline::bare

int main(int argc, char** argv) {
  return verbline::bare::run<verbline::bare::UdpPort>(argc, argv, "ADDRESS");
}
