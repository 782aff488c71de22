#include "tests/sim/prefill.h"

#include <cstring>

#include "agent/base/status.h"

namespace kvferry::sim {

core::Ticket Prefill::TicketFor(const Request& request) const {
  const core::Issuer& issuer = pool_.pool()->issuer;
  core::Key key = {};
  std::memcpy(key.data(), &request.id, sizeof request.id);
  return request.named ? issuer.Named(request.tag()) : issuer.Unnamed(key);
}

void Prefill::Offer(const Request& request, const core::Ticket& ticket) {
  if (closed_ || schedule_.Strikes(Fault::kMissingOffer, 3)) return;
  if (request.unfinished == 0) schedule_.Count("released before its offer");
  schedule_.Check(!ticket.named || names_.Claim(ticket.key).ok(),
                  "a new name is free");
  Promise& promise = promises_.emplace_back(
      Promise{request, ticket.key, promises_.size() + 1, TakePages(request),
              schedule_.now() + request.lease});
  const int layers = pool_.shape().layers.size();
  const int ready =
      request.plain || schedule_.OneIn(2) ? layers : schedule_.Below(layers);
  for (int layer = 0; layer < ready; ++layer) Compute(promise, layer);
  const core::OfferSpec spec{
      promise.serial,
      ticket.key,
      ticket.named,
      pool_.pool(),
      std::make_shared<std::vector<int32_t>>(promise.table),
      request.first_token,
      request.tokens,
      request.tag(),
      ready,
      schedule_.now(),
      request.lease};
  ++unfinished_;
  thread_.Post([this, spec, &promise] {
    state().offers.AddOffer(
        spec, [this, &promise](OfferEnd end) { OnFinal(promise, end); });
  });

  Millis delay{0};
  for (int layer = ready; layer < layers; ++layer) {
    delay += schedule_.Upto(20);
    schedule_.After(delay, [this, &promise, layer] {
      if (promise.ended) return;
      Compute(promise, layer);
      thread_.Post([this, &promise, layer] {
        state().offers.source().offers().MarkReady(promise.key, promise.serial,
                                                   layer + 1);
      });
    });
  }
  if (schedule_.Strikes(Fault::kRevoke, 2))
    schedule_.After(schedule_.Upto(50), [this, &promise] { Revoke(promise); });
}

void Prefill::Compute(const Promise& promise, int layer) {
  const Request& request = promise.request;
  const int slots = pool_.shape().slots;
  for (const test::Cell& cell : pool_.cells()) {
    if (cell.layer != pool_.shape().layers[layer]) continue;
    for (int token = request.first_token; token < request.tokens; ++token) {
      pool_.Set(promise.table[token / slots], token % slots, cell,
                test::ValueOf(request.id, token, cell));
    }
  }
}

void Prefill::Revoke(Promise& promise) {
  thread_.Post([this, &promise] {
    promise.revoked = true;
    state().offers.source().offers().Revoke(promise.key, promise.serial);
    schedule_.Check(promise.ended || packs_late(),
                    "a revoke ends an offer that is not being packed");
    if (!promise.ended) schedule_.Count("a revoked offer waited for a pack");
  });
}

void Prefill::OnFinal(Promise& promise, OfferEnd end) {
  schedule_.Check(!std::exchange(promise.ended, true),
                  "an offer is final once");
  schedule_.Count(Cat("offer ", Name(end)));
  --unfinished_;
  Reuse(promise.table);
  const Request& request = promise.request;
  const bool late = schedule_.now() > promise.deadline;
  if (late && request.renewed) schedule_.Count("renewed");
  schedule_.Check(
      !late || request.renewed || packs_late() || schedule_.Has(Fault::kPause),
      "an offer ends with its lease");
  if (end == OfferEnd::kReleased)
    return schedule_.Check(request.unfinished == 0,
                           "an offer waits for every rank");
  schedule_.Check(!request.must_succeed,
                  "an offer is released, unless a fault prevents it");
  if (end == OfferEnd::kRevoked)
    return schedule_.Check(promise.revoked || closed_,
                           "only its owner revokes an offer");
  schedule_.Check(schedule_.now() >= promise.deadline, "a lease is kept");
}

void Prefill::CheckIdle() {
  // Only a Stop that was overtaken or damaged leaves a reader with a live peer.
  const bool stops_arrive =
      !schedule_.Has(Fault::kReorder) && !schedule_.Has(Fault::kCorrupt);
  schedule_.Check(!stops_arrive || state().offers.state().idle(),
                  "no reader is left");
}

}  // namespace kvferry::sim
