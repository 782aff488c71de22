#include "agent/session/remote_pools.h"

#include <utility>

#include "agent/base/status.h"
#include "agent/data/ways.h"
#include "agent/memory/sharing.h"
#include "agent/plan/description.h"
#include "agent/session/handshake.h"

namespace kvferry::session {
namespace {

using telemetry::Counter;

constexpr uint32_t kNoPool = 0;  // Pools count from 1.

}  // namespace

RemotePools::RemotePools(Environment& environment,
                         const transport::Route& route,
                         const std::shared_ptr<transport::DataLink>& link,
                         std::function<void(v1::Request)> send,
                         const data::Warn& warn)
    : counters_(environment.counters),
      route_(route),
      send_(std::move(send)),
      mappings_(environment.executor.clock(), environment.mapper, counters_,
                warn),
      gets_(data::Gets::For(environment.executor, counters_, route.link, link,
                            warn)) {}

void RemotePools::Negotiate(const core::Ticket& ticket,
                            core::PoolPtr destination, Done done) {
  if (!route_.unusable.ok()) return done(route_.unusable);
  const Pair pair(ticket.origin.pool,
                  destination != nullptr ? destination->id() : kNoPool);
  Negotiation& negotiation = negotiations_[pair];
  if (negotiation.result) return done(*negotiation.result);
  negotiation.destination = std::move(destination);
  negotiation.waiters.push_back({core::RefOf(ticket), std::move(done)});
  if (negotiation.waiters.size() == 1) Ask(pair);
}

void RemotePools::Ask(const Pair& pair) {
  constexpr uint64_t kFirst = Handshake::kHandshakeIds;
  const Negotiation& negotiation = negotiations_.at(pair);
  v1::Request request;
  request.set_id(kFirst + requests_++ % (core::kPullIds - kFirst));
  *request.mutable_offer() = negotiation.waiters.front().offer;
  v1::Negotiate& body = *request.mutable_negotiate();
  body.set_destination_id(pair.second);
  if (negotiation.destination != nullptr) {
    *body.mutable_destination() = negotiation.destination->description;
  }
  counters_.Add(Counter::kNegotiationBytes, request.ByteSizeLong());
  asked_[request.id()] = pair;
  send_(std::move(request));
}

void RemotePools::OnReply(const v1::Reply& reply) {
  if (reply.has_pool_closed()) return ForgetSource(reply.pool_closed());
  const auto asked = asked_.extract(reply.id());
  if (!asked || !negotiations_.contains(asked.mapped())) return;
  const Pair pair = asked.mapped();
  Negotiation& negotiation = negotiations_.at(pair);
  if (reply.has_error()) {
    // It may be that one ticket's fault, so the others get their own turn.
    const Done done = std::move(negotiation.waiters.front().done);
    negotiation.waiters.pop_front();
    if (negotiation.waiters.empty()) {
      negotiations_.erase(pair);
    } else {
      Ask(pair);
    }
    return done(core::StatusOf(reply));
  }
  counters_.Add(Counter::kNegotiations);
  counters_.Add(Counter::kNegotiationBytes, reply.ByteSizeLong());
  const absl::StatusOr<Agreed> result =
      Settle(pair.first, std::exchange(negotiation.destination, nullptr),
             reply.negotiated());
  negotiation.result = result;
  if (result.ok() && result->plan != nullptr) {
    negotiation.counted.emplace(counters_, Counter::kPlans);
  }
  for (const Waiter& waiter : std::exchange(negotiation.waiters, {})) {
    waiter.done(result);
  }
}

absl::StatusOr<RemotePools::Agreed> RemotePools::Settle(
    uint32_t pool, const core::PoolPtr& destination,
    const v1::Negotiated& answer) {
  // One geometry for all plans, since the mapping is checked against it.
  if (!geometries_.contains(pool)) {
    KVFERRY_ASSIGN_OR_RETURN(auto geometry,
                             plan::ReadDescription(answer.source()));
    geometries_[pool] = std::move(geometry);
  }
  Agreed agreed{geometries_.at(pool)};
  if (destination == nullptr) return agreed;
  KVFERRY_ASSIGN_OR_RETURN(
      agreed.plan, plan::MakePlan(agreed.source, destination->geometry));
  if (agreed.plan->digest != answer.plan_digest()) {
    return Refused(
        "the two sides plan this transfer differently; run one version of "
        "kvferry on both");
  }
  return agreed;
}

core::Terms RemotePools::TermsFor(uint32_t pool, plan::PlanPtr plan,
                                  const data::LocalPool& destination,
                                  bool verify) {
  const Location& reader = destination.pool->location;
  const data::Move move{route_, plan->source->memory, reader.kind, plan.get(),
                        verify};
  std::optional<v1::Open> open;
  if (WhyNot(data::Way::kMapping, move).ok()) {
    if (auto mapping = mappings_.OpenFor(pool, reader.ordinal); mapping.ok())
      open = *std::move(mapping);
  }
  if (!open && gets_ != nullptr && WhyNot(data::Way::kGets, move).ok())
    open = gets_->OpenFor(pool, destination);
  return {std::move(plan),
          route_.link.value_or(memory::MappingTransport(reader.kind)),
          route_.digests, open.value_or(v1::Open())};
}

void RemotePools::ReaderFor(
    uint32_t pool, const data::LocalPool& destination, const v1::Open& open,
    const v1::Grant& grant,
    std::function<void(std::unique_ptr<data::PoolReader>)> done) {
  const auto geometry = geometries_.find(pool);
  if (geometry == geometries_.end()) return done(nullptr);
  if (open.one_sided())
    return done(gets_->ReaderOf(pool, *geometry->second, destination, grant));
  if (!open.in_place()) return done(nullptr);
  mappings_.Map(
      pool, destination.pool->location.ordinal, geometry->second, grant,
      [queue = destination.queue,
       done = std::move(done)](const memory::MappingPtr& mapping) {
        done(mapping != nullptr ? data::ReaderOf(mapping, *queue) : nullptr);
      });
}

void RemotePools::ForEachPlan(
    absl::FunctionRef<void(uint32_t, uint32_t, const absl::StatusOr<Agreed>&)>
        visit) const {
  for (const auto& [pair, negotiation] : negotiations_) {
    if (negotiation.result && pair.second != kNoPool) {
      visit(pair.first, pair.second, *negotiation.result);
    }
  }
}

void RemotePools::ForgetDestination(uint32_t destination) {
  const auto matches = [&](const auto& entry) {
    return entry.first.second == destination;
  };
  if (std::erase_if(negotiations_, matches) == 0) return;
  v1::Request request;
  request.set_forget(destination);
  send_(std::move(request));
}

void RemotePools::ForgetSource(uint32_t pool) {
  if (gets_ != nullptr) {
    gets_->Forget(pool, [send = send_, pool] {
      v1::Request request;
      request.set_gets_ended(pool);
      send(std::move(request));
    });
  }
  std::erase_if(negotiations_, [&](const auto& entry) {
    return entry.first.first == pool && entry.second.result;
  });
  geometries_.erase(pool);
  mappings_.Forget(pool);
}

}  // namespace kvferry::session
