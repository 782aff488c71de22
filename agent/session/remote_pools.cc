#include "agent/session/remote_pools.h"

#include <utility>

#include "agent/base/status.h"
#include "agent/memory/sharing.h"
#include "agent/plan/description.h"
#include "agent/session/handshake.h"

namespace kvferry::session {
namespace {

using telemetry::Counter;

constexpr uint32_t kNoPool = 0;  // Pools count from 1.
constexpr uint32_t kMaxSlots = 1 << 14;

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
      joint_reads_(environment.executor),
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
        "the two sides plan this transfer differently, by "
        "Negotiated.plan_digest; run one version of kvferry on both, or have "
        "another program set Pool.plain");
  }
  return agreed;
}

RemotePools::Asked RemotePools::TermsFor(const core::Ticket& ticket,
                                         plan::PlanPtr plan,
                                         const data::LocalPool& destination,
                                         const core::PullSpec& spec,
                                         uint32_t lanes) {
  using data::Way;
  const uint32_t pool = ticket.origin.pool;
  const Location& reader = destination.pool->location;
  const int64_t tokens =
      plan::TokenSet{
          std::max(spec.first_token, spec.skip_tokens),
          spec.tokens.value_or(std::min<double>(
              plan::kMaxTokens, 1.0 * spec.pages.size() *
                                    plan->destination->page_size *
                                    plan->destination->tokens.ranks)),
          plan->tokens}
          .size();
  const bool small = static_cast<double>(tokens) * plan->token_bytes <=
                     destination.queue->sizes().streamed;
  data::Move move{route_,     plan->source->memory, reader.kind,
                  plan.get(), spec.verify,          small};
  auto seat = !small && route_.link == Transport::kShm
                  ? joint_reads_.SeatFor(ticket.key, *plan, *destination.queue)
                  : nullptr;
  // Which other ranks join is known only by the time of the grant.
  move.joint_share = seat != nullptr ? 1 : 0;
  const auto suits = [&](Way way) { return WhyNot(way, move).ok(); };
  std::optional<v1::Open> in_place;
  if (!mappings_.Declined(pool) && suits(Way::kMapping)) {
    if (auto mapping = mappings_.OpenFor(pool, reader.ordinal); mapping.ok())
      in_place = *std::move(mapping);
  }
  if (!in_place && gets_ != nullptr && suits(Way::kGets))
    in_place = gets_->OpenFor(pool, destination);
  v1::Open open = in_place.value_or(v1::Open());
  if (suits(Way::kCrossMemory) || suits(Way::kWholePages))
    open.set_challenge(challenge_.data(), challenge_.size());
  if (suits(Way::kLanes) && (destination.queue->host_accessible() ||
                             (destination.staging != nullptr &&
                              destination.staging->Pinned() != nullptr)))
    open.set_lanes(lanes);
  open.set_mapped_slots(suits(Way::kMappedSlots) &&
                        mappings_.MayMapSlots(reader.kind, reader.ordinal));
  open.set_slots_by_gets(gets_ != nullptr && destination.staging != nullptr &&
                         suits(Way::kSlotsByGets));
  return {{std::move(plan),
           route_.link.value_or(memory::MappingTransport(reader.kind)),
           route_.digests, std::move(open)},
          move,
          std::move(seat)};
}

void RemotePools::ReadersFor(uint32_t pool, const data::LocalPool& destination,
                             const Asked& asked, const v1::Grant& grant,
                             std::function<void(Readers)> done) {
  const v1::Open& open = asked.terms.open;
  const auto geometry = geometries_.find(pool);
  if (geometry == geometries_.end()) return done({});
  v1::Slots slots;
  if (grant.slots().has_memory() ? open.mapped_slots() : open.slots_by_gets())
    slots = grant.slots();
  if (grant.has_process() && !open.challenge().empty()) {
    if (open.in_place()) mappings_.Decline(pool);
    auto reader =
        ProcessReaderFor(*geometry->second, destination, asked, grant);
    return reader != nullptr ? done({std::move(reader)})
                             : SlotReaderFor(destination, slots, done);
  }
  if (open.one_sided()) {
    if (auto reader =
            gets_->ReaderOf(pool, *geometry->second, destination, grant))
      return done({std::move(reader)});
  }
  if (!open.in_place()) return SlotReaderFor(destination, slots, done);
  mappings_.Map(
      pool, destination.pool->location.ordinal, *geometry->second, grant,
      [this, destination, slots = std::move(slots), seat = asked.seat,
       serial = grant.serial(),
       done = std::move(done)](const memory::MappingPtr& mapping) {
        if (mapping == nullptr) return SlotReaderFor(destination, slots, done);
        done(
            {seat == nullptr || seat->alone()
                 ? data::ReaderOf(mapping, *destination.queue)
                 : data::Seat::ReaderOf(seat, data::PagesOf(mapping, serial))});
      });
}

std::unique_ptr<data::PoolReader> RemotePools::ProcessReaderFor(
    const plan::Geometry& source, const data::LocalPool& destination,
    const Asked& asked, const v1::Grant& grant) const {
  data::Move move = asked.move;
  const std::shared_ptr<data::Seat>& seat = asked.seat;
  move.joint_share =
      seat == nullptr || seat->alone() ? 0 : seat->share_of_all();
  const bool direct = WhyNot(data::Way::kCrossMemory, move).ok();
  if ((!direct && !WhyNot(data::Way::kWholePages, move).ok()) ||
      !data::CanRead(grant.process(), source, challenge_))
    return nullptr;
  return direct
             ? data::CrossMemoryReader(grant.process(), *destination.queue)
             : data::Seat::ReaderOf(
                   seat, data::WholePagesOf(grant.process(), grant.serial()));
}

void RemotePools::SlotReaderFor(const data::LocalPool& destination,
                                const v1::Slots& slots,
                                const std::function<void(Readers)>& done) {
  if (slots.id() == 0 || slots.count() > kMaxSlots) return done({});
  if (slots.has_key())
    return done({nullptr, gets_->SlotReaderOf(destination, slots)});
  const Location& reader = destination.pool->location;
  mappings_.MapSlots(
      reader.kind, reader.ordinal, slots,
      [done](const memory::MappingPtr& mapping) {
        done({nullptr,
              mapping != nullptr ? data::SlotReaderOf(mapping) : nullptr});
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
  const std::shared_ptr<void> ended(nullptr, [send = send_, pool](void*) {
    v1::Request request;
    request.set_reads_ended(pool);
    send(std::move(request));
  });
  if (gets_ != nullptr) gets_->Forget(pool, ended);
  std::erase_if(negotiations_, [&](const auto& entry) {
    return entry.first.first == pool && entry.second.result;
  });
  geometries_.erase(pool);
  mappings_.Forget(pool, ended);
}

}  // namespace kvferry::session
