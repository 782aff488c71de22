// An engine's pools, and their offers and pulls.
#include <algorithm>

#include "agent/api/checks.h"
#include "agent/base/status.h"
#include "agent/memory/sharing.h"
#include "agent/plan/description.h"
#include "agent/plan/overlap.h"
#include "server/session.h"

namespace kvferry::server {
namespace {

absl::StatusOr<api::PoolSpec> SpecOf(const wire::Register& request,
                                     sidecar::Files files) {
  KVFERRY_RETURN_IF_ERROR(api::CheckRank(request.rank(), request.ranks()));
  KVFERRY_ASSIGN_OR_RETURN(const auto geometry,
                           plan::ReadDescription(request.pool()));
  api::PoolSpec spec{.memory = {geometry},
                     .description = request.pool(),
                     .rank = request.rank(),
                     .ranks = request.ranks(),
                     .writable = request.writable()
                                     ? plan::CheckNoOverlap(*geometry)
                                     : Invalid("the pool is read-only")};
  if (geometry->planes.empty()) return spec;
  const auto mapping = memory::AdoptMemory(
      *geometry, request.memory(), std::move(files), memory::Access::kOwner);
  KVFERRY_RETURN_IF_ERROR(
      Annotate("the sidecar cannot map this pool", mapping.status()));
  spec.memory.regions = (*mapping)->regions;
  spec.memory.location = (*mapping)->location;
  spec.owners = {*mapping};
  if (geometry->memory != Location::Kind::kHost) {
    spec.exported = request.memory();
  }
  return spec;
}

wire::OfferEnd WireEnd(OfferEnd end) {
  if (end == OfferEnd::kReleased) return wire::RELEASED;
  return end == OfferEnd::kExpired ? wire::EXPIRED : wire::REVOKED;
}

wire::Event EventOf(const Report& report) {
  wire::Event event;
  wire::Report& message = *event.mutable_report();
  message.set_mode(report.mode);
  message.set_reason(report.reason);
  message.set_transport(report.transport);
  message.set_bytes(report.bytes);
  message.set_sources(report.sources);
  message.set_tokens(report.tokens);
  const Waits& waits = report.waits;
  for (const double wait :
       {waits.connection, waits.offer, waits.credit, waits.link, waits.device})
    message.add_waits(wait);
  return event;
}

}  // namespace

absl::Status Session::Register(const wire::Command& command,
                               sidecar::Files files) {
  if (!pools_.contains(command.target())) {
    KVFERRY_ASSIGN_OR_RETURN(api::PoolSpec spec,
                             SpecOf(command.register_pool(), std::move(files)));
    KVFERRY_ASSIGN_OR_RETURN(auto pool, host_.agent.Register(std::move(spec)));
    pools_[command.target()] = std::move(pool);
  }
  wire::Event event;
  event.set_issuer(pools_[command.target()]->issuer());
  Answer(command.id(), absl::OkStatus(), std::move(event));
  return absl::OkStatus();
}

void Session::ClosePool(const wire::Command& command) {
  auto entry = pools_.extract(command.target());
  if (entry.empty()) return Answer(command.id(), absl::OkStatus());
  host_.agent.Unpublish(entry.mapped()->pool->id());
  InBackground([this, id = command.id(), pool = std::move(entry.mapped())] {
    pool->Close();
    Answer(id, absl::OkStatus());
  });
}

absl::StatusOr<api::PoolState*> Session::FindPool(uint64_t number) {
  const auto found = pools_.find(number);
  if (found != pools_.end()) return found->second.get();
  return Unavailable("the sidecar has restarted, and does not know this pool");
}

absl::Status Session::Offer(const wire::Command& command) {
  KVFERRY_ASSIGN_OR_RETURN(api::PoolState * pool, FindPool(command.target()));
  const wire::Offer& request = command.offer();
  const std::vector<int64_t> pages(request.pages().begin(),
                                   request.pages().end());
  KVFERRY_ASSIGN_OR_RETURN(
      const auto state,
      pool->Offer({.pages = pages,
                   .tokens = request.tokens(),
                   .first_token = request.first_token(),
                   .lease = absl::Nanoseconds(request.lease()),
                   .tag = request.tag(),
                   .name = request.name(),
                   .ready_layers = request.ready_layers(),
                   .ready_tokens = request.has_ready_tokens()
                                       ? std::optional(request.ready_tokens())
                                       : std::nullopt,
                   .label = request.label()}));
  offers_.Put(command.id(), state);
  if (request.tell_claim()) {
    state->WatchClaim([this, id = command.id()] {
      wire::Event event;
      event.mutable_claimed();
      Answer(id, absl::OkStatus(), std::move(event));
    });
  }
  state->Watch([this, id = command.id(), &offer = *state](OfferEnd end) {
    wire::Event event;
    event.set_delivered(offer.delivered);
    event.set_offer_end(WireEnd(end));
    Answer(id, absl::OkStatus(), std::move(event));
    offers_.Erase(id);
  });
  return absl::OkStatus();
}

absl::Status Session::Pull(const wire::Command& command) {
  KVFERRY_ASSIGN_OR_RETURN(api::PoolState * pool, FindPool(command.target()));
  const wire::Pull& request = command.pull();
  const std::vector<std::string> tickets(request.tickets().begin(),
                                         request.tickets().end());
  // One that is overdue still runs its course, which releases its tickets.
  const absl::Duration left = absl::Nanoseconds(request.deadline()) -
                              absl::Nanoseconds(sidecar::Nanoseconds());
  PullOptions options{.pages = {request.pages().data(),
                                request.pages().data() + request.pages_size()},
                      .first_token = request.first_token(),
                      .skip_tokens = request.skip_tokens(),
                      .timeout = std::max(left, absl::Nanoseconds(1)),
                      .tag = request.tag(),
                      .lossy = request.lossy(),
                      .verify = request.verify(),
                      .keep = request.keep(),
                      .label = request.label()};
  if (request.has_tokens()) options.tokens = request.tokens();
  // The engine waits for its own stream, and then says pages_free.
  if (request.gated()) options.stream = 0;
  KVFERRY_ASSIGN_OR_RETURN(const auto state, pool->Pull(tickets, options));
  pulls_.Put(command.id(), state);
  state->Watch([this, id = command.id()](const absl::StatusOr<Report>& result) {
    Answer(id, result.status(), result.ok() ? EventOf(*result) : wire::Event());
    pulls_.Erase(id);
  });
  return absl::OkStatus();
}

void Session::ControlOffer(const wire::Command& command) {
  const auto state = offers_.Find(command.target());
  const auto controls = state ? state->controls() : nullptr;
  if (controls == nullptr) return;
  const wire::Growth& growth = command.grow();
  const std::vector<int64_t> pages(growth.pages().begin(),
                                   growth.pages().end());
  const absl::Status grown =
      command.has_revoke() ? absl::CancelledError()
      : command.has_grow()
          ? state->Grow(pages, growth.ready_tokens(), growth.ready_layers(), {})
          : state->Grow(std::nullopt, 0, command.mark_ready(), {});
  if (!grown.ok()) controls->Revoke(state->id(), state->key);
}

void Session::ControlPull(const wire::Command& command) {
  const auto state = pulls_.Find(command.target());
  const auto controls = state ? state->controls() : nullptr;
  if (controls == nullptr) return;
  if (command.has_cancel()) return controls->Cancel(state->id());
  if (command.has_pages_free()) {
    return controls->PagesFree(state->id(),
                               sidecar::StatusOf(command.pages_free()));
  }
  controls->WantLayers(state->id());
  state->WatchLayers([this, id = command.target()](int layers) {
    wire::Event event;
    event.set_layers(layers);
    Answer(id, absl::OkStatus(), std::move(event));
  });
}

}  // namespace kvferry::server
