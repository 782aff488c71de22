#include "agent/runtime/catalog.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/plan/description.h"
#include "agent/runtime/registration.h"
#include "agent/runtime/sharing.h"

namespace kvferry::runtime {
namespace {

using telemetry::Counter;

constexpr uint32_t kNoPool = 0;  // Pools count from 1.

// Unmapping is slow, and may wait for a whole GPU. So the loop leaves it to the
// background, also where a pull that outlives its session is the last owner.
Catalog::MappingPtr UnmappedOffLoop(Catalog::MappingPtr mapping,
                                    std::shared_ptr<Background> background,
                                    std::thread::id loop) {
  const core::Mapping* const pointer = mapping.get();
  return {pointer,
          [mapping = std::move(mapping), background = std::move(background),
           loop](const core::Mapping*) mutable {
            if (std::this_thread::get_id() != loop) return mapping.reset();
            background->Run([garbage = std::move(mapping)] {});
          }};
}

}  // namespace

void Catalog::SetLink(const Handshake::Outcome& link) {
  link_ = link;
  if (link_.rdma != nullptr) {
    one_sided_ = OneSided::Create(context_, std::move(link_.rdma), warn_);
  }
  if (link_.unusable.ok()) return;
  for (const auto& [pair, negotiation] : std::exchange(negotiations_, {})) {
    for (const Waiter& waiter : negotiation.waiters)
      waiter.done(link_.unusable);
  }
}

void Catalog::Negotiate(const core::Ticket& ticket, core::PoolPtr destination,
                        Done done) {
  if (!link_.unusable.ok()) return done(link_.unusable);
  const Pair pair(ticket.origin.pool,
                  destination != nullptr ? destination->id() : kNoPool);
  Negotiation& negotiation = negotiations_[pair];
  if (negotiation.result) return done(*negotiation.result);
  negotiation.destination = std::move(destination);
  negotiation.waiters.push_back({core::RefOf(ticket), std::move(done)});
  if (negotiation.waiters.size() == 1) Ask(pair);
}

void Catalog::Ask(const Pair& pair) {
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
  context_.counters.Add(Counter::kNegotiationBytes, request.ByteSizeLong());
  asked_[request.id()] = pair;
  send_(std::move(request));
}

void Catalog::OnReply(const v1::Reply& reply) {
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
  context_.counters.Add(Counter::kNegotiations);
  context_.counters.Add(Counter::kNegotiationBytes, reply.ByteSizeLong());
  const absl::StatusOr<Terms> result =
      Settle(pair.first, std::exchange(negotiation.destination, nullptr),
             reply.negotiated());
  negotiation.result = result;
  if (result.ok() && result->plan != nullptr) {
    negotiation.counted.emplace(context_.counters, Counter::kPlans);
  }
  for (const Waiter& waiter : std::exchange(negotiation.waiters, {})) {
    waiter.done(result);
  }
}

absl::StatusOr<Catalog::Terms> Catalog::Settle(uint32_t pool,
                                               const core::PoolPtr& destination,
                                               const v1::Negotiated& answer) {
  // One geometry for all plans, since the mapping is checked against it.
  if (!remotes_.contains(pool)) {
    KVFERRY_ASSIGN_OR_RETURN(auto geometry,
                             plan::ReadDescription(answer.source()));
    remotes_[pool].geometry = std::move(geometry);
  }
  Terms terms{remotes_.at(pool).geometry, nullptr, link_.kind, link_.digests};
  if (destination == nullptr) return terms;
  KVFERRY_ASSIGN_OR_RETURN(terms.plan,
                           plan::MakePlan(terms.source, destination->geometry));
  if (terms.plan->digest != answer.plan_digest()) {
    return Refused(
        "the two sides plan this transfer differently; run one "
        "version of kvferry on both");
  }
  return terms;
}

absl::Status Catalog::WhyNotInPlace(uint32_t pool,
                                    const Location& reader) const {
  const auto remote = remotes_.find(pool);
  if (remote == remotes_.end()) {
    return absl::AbortedError("the offer's pool has been closed");
  }
  if (remote->second.geometry->memory != reader.kind) {
    return Refused("the source's memory is on another kind of device");
  }
  if (reader.kind == Location::Kind::kHost ? link_.kind != transport::Kind::kShm
                                           : !link_.cuda_ipc) {
    return Refused("the transport is ", Name(link_.kind), ", and only ",
                   Name(MappingTransport(reader.kind)),
                   ", on one host, can map this memory");
  }
  const auto& tried = remote->second.by_reader;
  const auto mapped = tried.find(reader.ordinal);
  return mapped == tried.end() ? absl::OkStatus()
                               : mapped->second->mapping.status();
}

v1::Open Catalog::OpenInPlace(uint32_t pool, const Location& reader) const {
  v1::Open open;
  open.set_in_place(true);
  open.set_describe_memory(
      !remotes_.at(pool).by_reader.contains(reader.ordinal));
  return open;
}

void Catalog::MappingFor(uint32_t pool, const Location& reader,
                         const v1::Reply& reply, Granted granted) {
  const auto remote = remotes_.find(pool);
  if (!reply.grant().in_place() || remote == remotes_.end()) {
    return granted(reply, nullptr);
  }
  std::shared_ptr<Mapped>& mapped = remote->second.by_reader[reader.ordinal];
  if (mapped == nullptr) {
    mapped = std::make_shared<Mapped>();
    StartMapping(remote->second, reader.ordinal, reply.grant().memory());
  }
  if (mapped->mapping.ok() && *mapped->mapping == nullptr) {
    mapped->waiters.emplace_back(reply, std::move(granted));
  } else {
    granted(reply, mapped->mapping.value_or(nullptr));
  }
}

void Catalog::StartMapping(const Remote& remote, int ordinal,
                           const v1::Memory& memory) {
  const std::shared_ptr<Mapped>& mapped = remote.by_reader.at(ordinal);
  auto map = [geometry = remote.geometry, memory, ordinal,
              background = context_.background,
              loop =
                  std::this_thread::get_id()]() -> absl::StatusOr<MappingPtr> {
    KVFERRY_ASSIGN_OR_RETURN(MappingPtr mapping,
                             MapMemory(*geometry, memory, ordinal));
    return UnmappedOffLoop(std::move(mapping), background, loop);
  };
  // The host's pages are mapped as they are touched, so this takes no time.
  if (remote.geometry->memory == Location::Kind::kHost) {
    return OnMapped(*mapped, map());
  }
  context_.background->Run([this, loop = context_.loop.get(),
                            weak = std::weak_ptr(mapped),
                            map = std::move(map)] {
    if (weak.expired()) return;
    loop->Post([this, weak, mapping = map()] {
      if (const auto wanted = weak.lock()) OnMapped(*wanted, mapping);
    });
  });
}

void Catalog::OnMapped(Mapped& mapped, absl::StatusOr<MappingPtr> mapping) {
  mapped.mapping = std::move(mapping);
  if (mapped.mapping.ok()) {
    mapped.counted.emplace(context_.counters, Counter::kMappings);
  } else {
    warn_(Cat("streaming a pool that cannot be mapped: ",
              mapped.mapping.status().message()));
  }
  for (const auto& [reply, granted] : std::exchange(mapped.waiters, {})) {
    granted(reply, mapped.mapping.value_or(nullptr));
  }
}

v1::Open Catalog::OpenFor(uint32_t pool, const plan::Plan& plan,
                          const core::Pool& destination) const {
  const Location& reader = Registration::Of(destination).location;
  if (WhyNotInPlace(pool, reader).ok()) return OpenInPlace(pool, reader);
  if (one_sided_ == nullptr) return {};
  return one_sided_->OpenFor(pool, plan, destination);
}

void Catalog::MappingFor(uint32_t pool, const core::Pool& destination,
                         const v1::Open& open, const v1::Reply& reply,
                         Granted granted) {
  if (open.in_place()) {
    return MappingFor(pool, Registration::Of(destination).location, reply,
                      std::move(granted));
  }
  const auto remote = remotes_.find(pool);
  if (!open.one_sided() || remote == remotes_.end()) {
    return granted(reply, nullptr);
  }
  granted(reply, one_sided_->Import(pool, *remote->second.geometry, destination,
                                    reply.grant()));
}

void Catalog::ForEachPlan(
    absl::FunctionRef<void(uint32_t, uint32_t, const absl::StatusOr<Terms>&)>
        visit) const {
  for (const auto& [pair, negotiation] : negotiations_) {
    if (negotiation.result && pair.second != kNoPool) {
      visit(pair.first, pair.second, *negotiation.result);
    }
  }
}

bool Catalog::mapped(uint32_t pool) const {
  const auto remote = remotes_.find(pool);
  return remote != remotes_.end() &&
         std::ranges::any_of(remote->second.by_reader, [](const auto& entry) {
           return entry.second->counted.has_value();
         });
}

void Catalog::ForgetDestination(uint32_t destination) {
  const auto matches = [&](const auto& entry) {
    return entry.first.second == destination;
  };
  if (std::erase_if(negotiations_, matches) == 0) return;
  v1::Request request;
  request.set_forget(destination);
  send_(std::move(request));
}

void Catalog::ForgetSource(uint32_t pool) {
  if (one_sided_ != nullptr) {
    one_sided_->ForgetSource(pool, [send = send_, pool] {
      v1::Request request;
      request.mutable_offer()->set_pool(pool);
      request.mutable_stop();
      send(std::move(request));
    });
  }
  std::erase_if(negotiations_, [&](const auto& entry) {
    return entry.first.first == pool && entry.second.result;
  });
  const auto remote = remotes_.extract(pool);
  if (!remote) return;
  // They go on to hear from the source that the pool has closed.
  for (const auto& [reader, mapped] : remote.mapped().by_reader) {
    for (const auto& [reply, granted] : mapped->waiters)
      granted(reply, nullptr);
  }
}

void Catalog::Clear() {
  one_sided_.reset();
  negotiations_.clear();
  asked_.clear();
  remotes_.clear();
}

}  // namespace kvferry::runtime
