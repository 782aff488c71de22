// Checks pools, offers and pulls, and hands them to the backend.
#include "kvferry/pool.h"

#include <algorithm>

#include "agent/api/backend.h"
#include "agent/api/checks.h"
#include "agent/base/shortage.h"
#include "agent/base/status.h"
#include "agent/device/range.h"
#include "agent/plan/description.h"
#include "agent/plan/overlap.h"
#include "agent/plan/table.h"

namespace kvferry {
namespace api {

namespace {

absl::Status SetRank(const PoolOptions& options, PoolSpec& pool) {
  const bool sharded = std::ranges::any_of(options.parts, plan::HasShard);
  if (options.rank.has_value() != options.ranks.has_value() ||
      (sharded && !options.rank)) {
    return Invalid(
        "rank and ranks go together, and a pool with a shard needs "
        "them, so that an offer is held until every rank is done");
  }
  pool.rank = options.rank.value_or(0);
  pool.ranks = options.ranks.value_or(1);
  KVFERRY_RETURN_IF_ERROR(CheckRank(pool.rank, pool.ranks));
  if (pool.ranks == 1 || !pool.memory.geometry->whole) return absl::OkStatus();
  return Invalid("ranks is ", pool.ranks,
                 ", but the pool has no shard; say which layers and heads it "
                 "holds, or if every rank holds a copy, as in MLA, pass "
                 "Shard() (in C++, set total_heads)");
}

// A cast would take the codes of a part whose scales were forgotten for values.
absl::Status CheckScales(const plan::Geometry& geometry) {
  const auto scaled = [](const plan::Plane& plane) {
    return !plane.scales.empty();
  };
  if (std::ranges::none_of(geometry.planes, scaled)) return absl::OkStatus();
  for (const plan::Plane& plane : geometry.planes) {
    const std::string_view type = plane.element.name;
    if (!scaled(plane) &&
        (type == "int8" || type == "float8_e4m3" || type == "float8_e5m2")) {
      return Invalid("scales leave out the ", type, " part ",
                     Quoted(geometry.parts[plane.part]),
                     "; give it 1.0 for each layer if it has no scale");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckWritable(const PoolOptions& options,
                           const plan::Geometry& geometry) {
  for (const Part& part : options.parts) {
    for (const View& view : part.layers) {
      if (!view.read_only) continue;
      return Invalid("part ", Quoted(part.name),
                     " has a read-only array, so the pool cannot be a "
                     "destination");
    }
  }
  return plan::CheckNoOverlap(geometry);
}

int ReadyLayers(const OfferOptions& options, const core::Pool& pool) {
  return options.ready_layers.value_or(
      options.ready_tokens ? 0 : pool.geometry->layers.size());
}

absl::Status CheckOffer(const OfferOptions& options) {
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("tokens", options.tokens));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("first_token", options.first_token));
  if (options.first_token > options.tokens) {
    return Invalid("first_token ", options.first_token, " is past the ",
                   options.tokens,
                   " tokens; tokens counts from the start of "
                   "the prompt");
  }
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("name", options.name.value_or("")));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("label", options.label));
  return CheckPositive("lease", options.lease);
}

absl::Status CheckPull(const PullOptions& options, const core::Pool& pool) {
  KVFERRY_RETURN_IF_ERROR(pool.writable);
  KVFERRY_RETURN_IF_ERROR(plan::CheckTableLength(options.pages.size()));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("first_token", options.first_token));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("skip_tokens", options.skip_tokens));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("label", options.label));
  KVFERRY_RETURN_IF_ERROR(CheckPositive("timeout", options.timeout));
  // Without `tokens`, only the offer says which entries matter.
  if (!options.tokens) return absl::OkStatus();
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("tokens", *options.tokens));
  return plan::CheckTable(*pool.geometry, options.pages,
                          std::max(options.first_token, options.skip_tokens),
                          *options.tokens, /*distinct=*/true)
      .status();
}

// Shows a GPU pool's work in a profiler's timeline.
template <typename Result>
void Trace(std::string_view kind, Work<Result>& work, const PoolState& pool) {
  if (pool.pool->location.kind != Location::Kind::kCuda) return;
  if (auto end = device::StartRange(Cat("kvferry ", kind, " ", work.label)))
    work.OnDone(std::move(end));
}

}  // namespace

std::shared_ptr<core::Pool> PoolSpec::Register(core::Issuer issuer) {
  auto pool = std::make_shared<core::Pool>(std::move(issuer), std::move(memory),
                                           std::move(description));
  pool->rank = rank;
  pool->ranks = ranks;
  pool->writable = writable;
  return pool;
}

absl::StatusOr<std::shared_ptr<OfferState>> PoolState::Offer(
    const OfferOptions& options) {
  KVFERRY_RETURN_IF_ERROR(agent->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(CheckOffer(options));
  auto promise = std::make_unique<Promise>(pool, options);
  KVFERRY_ASSIGN_OR_RETURN(
      core::Growth ready,
      promise->Grow(options.pages, options.ready_tokens.value_or(0),
                    ReadyLayers(options, *pool)));
  KVFERRY_RETURN_IF_ERROR(agent->completions()->CheckRoom());
  if (options.stream) ready = {ready.table};
  return StartOffer(options, ready, std::move(promise));
}

absl::StatusOr<std::shared_ptr<PullState>> PoolState::Pull(
    Tickets tickets, const PullOptions& options) {
  KVFERRY_RETURN_IF_ERROR(agent->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(CheckPull(options, *pool));
  KVFERRY_RETURN_IF_ERROR(agent->completions()->CheckRoom());
  return StartPull(tickets, options);
}

void PoolState::End(const std::shared_ptr<OfferState>& state,
                    OfferEnd end) const {
  state->promise->End();
  agent->admission().End(pool->id(), Admission::kOffer,
                         [&] { state->Finish(end, kvferry::Offer(state)); });
}

void PoolState::End(const std::shared_ptr<PullState>& state,
                    absl::StatusOr<Report> result) const {
  agent->admission().End(pool->id(), Admission::kPull, [&] {
    state->Finish(std::move(result), Transfer(state));
  });
}

}  // namespace api

absl::StatusOr<Pool> Agent::Register(const PoolOptions& options) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  api::PoolSpec spec{.interrupted = options.interrupted};
  KVFERRY_ASSIGN_OR_RETURN(spec.memory,
                           plan::DescribeViews(options.model, options.parts));
  KVFERRY_ASSIGN_OR_RETURN(spec.description,
                           plan::Describe(*spec.memory.geometry));
  KVFERRY_RETURN_IF_ERROR(api::SetRank(options, spec));
  KVFERRY_RETURN_IF_ERROR(api::CheckScales(*spec.memory.geometry));
  spec.writable = api::CheckWritable(options, *spec.memory.geometry);
  for (const Part& part : options.parts) {
    for (const View& view : part.layers) spec.owners.push_back(view.owner);
  }
  KVFERRY_ASSIGN_OR_RETURN(auto pool, UnlessShort([&] {
                             return state_->Register(std::move(spec));
                           }));
  return Pool(std::move(pool));
}

Pool::Pool(std::shared_ptr<api::PoolState> state) : state_(std::move(state)) {}

const std::string& Pool::issuer() const { return state_->issuer(); }

absl::StatusOr<Offer> Pool::Offer(const OfferOptions& options) const {
  const OfferOptions ordered = api::WithStream(options, *state_);
  KVFERRY_ASSIGN_OR_RETURN(auto state,
                           UnlessShort([&] { return state_->Offer(ordered); }));
  if (ordered.stream) {
    KVFERRY_RETURN_IF_ERROR(
        state->Grow(std::nullopt, options.ready_tokens.value_or(0),
                    api::ReadyLayers(options, *state_->pool), ordered.stream));
  }
  api::Trace("offer", *state, *state_);
  return kvferry::Offer(std::move(state));
}

absl::Status Pool::Publish(std::string_view label) const {
  KVFERRY_RETURN_IF_ERROR(state_->agent->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("label", label));
  api::Admission& admission = state_->agent->admission();
  const uint32_t id = state_->pool->id();
  KVFERRY_RETURN_IF_ERROR(
      admission.Begin(id, api::Admission::kFile, absl::OkStatus));
  absl::Status status = state_->Publish(std::string(label));
  admission.End(id, api::Admission::kFile, [] {});
  return status;
}

absl::StatusOr<Transfer> Pool::Pull(std::span<const std::string> tickets,
                                    const PullOptions& options) const {
  const PullOptions ordered = api::WithStream(options, *state_);
  KVFERRY_ASSIGN_OR_RETURN(
      auto state, UnlessShort([&] { return state_->Pull(tickets, ordered); }));
  if (ordered.stream) {
    state->After(ordered.stream,
                 [id = state->id()](api::Controls& controls,
                                    const absl::Status& status) {
                   controls.PagesFree(id, status);
                 });
  }
  api::Trace("pull", *state, *state_);
  return Transfer(std::move(state));
}

absl::Status Pool::Release(std::span<const std::string> tickets) const {
  KVFERRY_RETURN_IF_ERROR(state_->agent->fork_guard().Check());
  return state_->agent->Release(tickets, state_->pool->rank,
                                state_->pool->ranks);
}

void Pool::Close() const { state_->Close(); }

}  // namespace kvferry
