#include "transport/negotiation.hpp"

#include <algorithm>

#include "wire/frame.hpp"

namespace verbline {
namespace {

constexpr Duration first_retry = 2ms;
constexpr std::uint8_t offers_to_silent_peer = 4;
constexpr std::uint8_t offers_to_ready_peer = 10;
constexpr std::size_t max_window_bytes = wire::max_frame_window * wire::max_payload_size;

bool is_usable(const wire::Offer& offer) {
  return offer.version >= wire::extended_version && offer.window_frames > 0 &&
         offer.window_bytes > 0;
}

}  // namespace

Negotiation::Negotiation(Endpoint& endpoint, std::uint32_t capabilities)
    : endpoint_(endpoint), capabilities_(capabilities) {
  restart();
}

Terms Negotiation::terms_from(const wire::Offer& offer) const {
  return {.own_nonce = nonce_,
          .peer_nonce = offer.is_answer ? offer.answerer_nonce : offer.asker_nonce,
          .window_frames = std::min<std::uint32_t>(offer.window_frames, wire::max_frame_window),
          .window_bytes = std::min<std::uint32_t>(offer.window_bytes, max_window_bytes),
          .capabilities = offer.capabilities & capabilities_};
}

Agreement Negotiation::agreement_on(std::uint32_t capability) const {
  if (terms_ && (terms_->capabilities & capability) != 0) return Agreement::agreed;
  if (terms_ || concluded_) return Agreement::refused;
  return next_offer_ == never ? Agreement::unanswered : Agreement::pending;
}

void Negotiation::restart() {
  nonce_ = static_cast<std::uint32_t>(endpoint_.environment.entropy.next());
  next_offer_ = {};
  offers_sent_ = 0;
  concluded_ = false;
}

void Negotiation::poll() {
  if (endpoint_.now() < next_offer_) return;
  send({.asker_qpn = endpoint_.qpn,
        .answerer_qpn = endpoint_.attributes.dest_qp_num,
        .asker_nonce = nonce_});
  first_offer_ = offers_sent_ == 0 && !peer_heard_ ? endpoint_.now() : never;
  const Instant retry = endpoint_.now() + first_retry * (1 << offers_sent_++);
  const std::uint8_t allowed = peer_heard_ ? offers_to_ready_peer : offers_to_silent_peer;
  next_offer_ = offers_sent_ < allowed ? retry : never;
}

std::optional<Duration> Negotiation::round_trip() const {
  if (first_offer_ >= endpoint_.now()) return std::nullopt;
  return endpoint_.now() - first_offer_;
}

Negotiation::Outcome Negotiation::on_offer(const wire::Offer& offer) {
  if (offer.is_answer) return on_answer(offer);
  if (!is_usable(offer)) return Outcome::nothing;

  const bool restarted = concluded_ && terms_ && terms_->peer_nonce != offer.asker_nonce;
  if (restarted) restart();
  terms_ = terms_from(offer);
  send({.is_answer = true,
        .asker_qpn = offer.asker_qpn,
        .answerer_qpn = offer.answerer_qpn,
        .asker_nonce = offer.asker_nonce,
        .answerer_nonce = nonce_});
  return restarted ? Outcome::restarted : Outcome::nothing;
}

Negotiation::Outcome Negotiation::on_answer(const wire::Offer& answer) {
  if (concluded_ || answer.asker_nonce != nonce_) return Outcome::nothing;
  concluded_ = true;
  next_offer_ = never;
  if (answer.status != 0 || answer.version != wire::extended_version || !is_usable(answer)) {
    terms_.reset();
    return Outcome::nothing;
  }
  terms_ = terms_from(answer);
  return Outcome::agreed;
}

void Negotiation::on_standard_packet() {
  if (std::exchange(peer_heard_, true) || concluded_) return;
  offers_sent_ = 0;
  next_offer_ = std::min(next_offer_, endpoint_.now() + first_retry);
}

void Negotiation::on_frame() {
  concluded_ = true;
  next_offer_ = never;
}

void Negotiation::send(wire::Offer offer) {
  Environment& environment = endpoint_.environment;
  offer.capabilities = capabilities_;
  offer.window_frames = wire::max_frame_window;
  offer.window_bytes =
      static_cast<std::uint32_t>(std::min(environment.link.receive_window_bytes, max_window_bytes));
  Route route = endpoint_.route;
  route.traffic_class &= static_cast<std::uint8_t>(~ecn::mask);
  // Retries take other paths, in case the first is dead.
  route.path = static_cast<std::uint8_t>(datagrams_sent_++ % environment.link.path_count);
  environment.management.send_datagram(route, wire::write_offer(offer));
}

}  // namespace verbline
