#pragma once

#include <cstdint>
#include <optional>

#include "transport/endpoint.hpp"
#include "wire/offer.hpp"

namespace verbline {

// What two ends have agreed on for extended mode.
struct Terms {
  std::uint32_t own_nonce = 0;
  std::uint32_t peer_nonce = 0;
  std::uint32_t window_frames = 0;
  std::uint32_t window_bytes = 0;
  // Those that both ends have.
  std::uint32_t capabilities = 0;
};

// Whether the peer has a capability. `unanswered` may still change, as its offer can come late.
enum class Agreement : std::uint8_t { pending, unanswered, refused, agreed };

// Offers extended mode to the peer of one connection, and answers the peer's offers.
class Negotiation {
 public:
  enum class Outcome : std::uint8_t {
    nothing,
    // Both ends know the terms: frames may be sent.
    agreed,
    // The peer's queue pair has been reset, so the old terms are void.
    restarted,
  };

  Negotiation(Endpoint& endpoint, std::uint32_t capabilities);

  // Known from the peer's offer or its answer. Frames may be accepted from then on.
  const std::optional<Terms>& terms() const { return terms_; }
  Agreement agreement_on(std::uint32_t capability) const;
  Instant deadline() const { return next_offer_; }
  // As the answer arrives. Empty if it may belong to an earlier offer.
  std::optional<Duration> round_trip() const;

  // Sends the offer if it is due.
  void poll();
  Outcome on_offer(const wire::Offer& offer);
  // A standard packet shows that the peer is ready, which it may not have been for earlier offers.
  void on_standard_packet();
  // A frame shows that the peer got our answer.
  void on_frame();

 private:
  void restart();
  Terms terms_from(const wire::Offer& offer) const;
  Outcome on_answer(const wire::Offer& answer);
  void send(wire::Offer offer);

  Endpoint& endpoint_;
  std::uint32_t capabilities_;
  std::optional<Terms> terms_;
  std::uint32_t nonce_ = 0;
  Instant first_offer_ = never;
  Instant next_offer_;
  std::uint8_t offers_sent_ = 0;
  std::uint8_t datagrams_sent_ = 0;
  bool peer_heard_ = false;
  bool concluded_ = false;
};

}  // namespace verbline
