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
  const int middle = (request.first_token + request.tokens) / 2;
  const int first =
      spec_.range == EngineSpec::kSuffix ? middle : request.first_token;
  // Now and then the two overlap.
  const int end = spec_.range == EngineSpec::kPrefix ? middle + request.id % 2
                                                     : request.tokens;
  Promise& promise = promises_.emplace_back(
      Promise{request, ticket.key, promises_.size() + 1, first, end,
              TakePages(first, end), schedule_.now() + request.lease,
              !request.plain && schedule_.OneIn(3)});
  const int all = pool_.shape().layers.size();
  int tokens = promise.grows ? schedule_.Below(end + 1) : 0;
  int layers = promise.grows                         ? 0
               : request.plain || schedule_.OneIn(2) ? all
                                                     : schedule_.Below(all);
  const core::OfferSpec spec{promise.serial,
                             ticket.key,
                             ticket.named,
                             pool_.pool(),
                             Compute(promise, tokens, layers).table,
                             first,
                             end,
                             request.tag(),
                             layers,
                             schedule_.now(),
                             request.lease,
                             promise.grows,
                             tokens};
  ++unfinished_;
  thread_.Post([this, spec, &promise] {
    state().offers.AddOffer(
        spec, [this, &promise](core::OfferNews news) { OnNews(promise, news); },
        [this, &promise](OfferEnd end) { OnFinal(promise, end); });
  });

  for (Millis delay{0}; layers < all && !(promise.grows && tokens == end);) {
    promise.grows && !schedule_.OneIn(4)
        ? tokens += 1 + schedule_.Below(end - tokens)
        : ++layers;
    schedule_.After(delay += schedule_.Upto(20), [this, &promise, tokens,
                                                  layers] {
      if (promise.ended) return;
      if (promise.grows) schedule_.Count("an offer grew");
      thread_.Post([this, &promise, growth = Compute(promise, tokens, layers)] {
        state().offers.source().offers().Grow(promise.key, promise.serial,
                                              growth);
      });
    });
  }
  if (schedule_.Strikes(Fault::kRevoke, 2))
    schedule_.After(schedule_.Upto(50), [this, &promise] { Revoke(promise); });
}

core::Growth Prefill::Compute(const Promise& promise, int tokens, int layers) {
  const test::PoolShape& shape = pool_.shape();
  const int first = shape.Held(promise.first_token);
  for (const test::Cell& cell : pool_.cells()) {
    const bool whole = layers > 0 && cell.layer <= shape.layers[layers - 1];
    for (int place = first, end = shape.Held(whole ? promise.tokens : tokens);
         place < end; ++place) {
      pool_.Set(promise.table[place / shape.slots], place % shape.slots, cell,
                test::ValueOf(promise.request.id, shape.TokenAt(place), cell));
    }
  }
  const int end =
      shape.Held(promise.grows && layers == 0 ? tokens : promise.tokens);
  const int entries = end > first ? (end - 1) / shape.slots + 1 : 0;
  return {std::make_shared<std::vector<int32_t>>(
              promise.table.begin(), promise.table.begin() + entries),
          tokens, layers};
}

void Prefill::OnNews(const Promise& promise, core::OfferNews news) {
  const Request& request = promise.request;
  schedule_.Check(request.unstarted == 0, "an offer is claimed by every rank");
  if (news == core::OfferNews::kClaimed) return;
  schedule_.Count("delivered");
  schedule_.Check(!request.reports.empty(), "only a pull delivers an offer");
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
  schedule_.Check(!late || request.renewed || promise.grows || packs_late() ||
                      schedule_.Has(Fault::kPause),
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
