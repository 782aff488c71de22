// Registers pools, and starts their offers and pulls.
#include "kvferry/pool.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/plan/description.h"
#include "agent/plan/overlap.h"
#include "agent/plan/table.h"
#include "agent/runtime/devices.h"
#include "agent/runtime/engine.h"
#include "agent/runtime/one_sided.h"
#include "agent/runtime/pool_state.h"
#include "agent/runtime/sharing.h"
#include "agent/telemetry/log.h"

namespace kvferry {
namespace runtime {

namespace {

absl::Status SetRank(const PoolOptions& options, Registration& pool) {
  const bool sharded =
      std::any_of(options.parts.begin(), options.parts.end(), [](auto& part) {
        return !part.shard.layers.empty() || part.shard.total_heads != 0;
      });
  if (options.rank.has_value() != options.ranks.has_value() ||
      (sharded && !options.rank)) {
    return Invalid(
        "rank and ranks go together, and a pool with a shard needs "
        "them, so that an offer is held until every rank is done");
  }
  pool.rank = options.rank.value_or(0);
  pool.ranks = options.ranks.value_or(1);
  return CheckRank(pool.rank, pool.ranks);
}

absl::Status CheckWritable(const PoolOptions& options,
                           const plan::Geometry& geometry) {
  for (const Part& part : options.parts) {
    for (const View& view : part.layers) {
      if (!view.read_only) continue;
      return Invalid("part ", plan::Quote(part.name),
                     " has a read-only array, so the pool cannot be a "
                     "destination");
    }
  }
  return plan::CheckNoOverlap(geometry);
}

void Share(const Settings& settings, Registration& pool,
           std::vector<std::shared_ptr<const void>>& owners) {
  const bool allowed = settings.Allows(MappingTransport(pool.location.kind));
  const bool host = pool.location.kind == Location::Kind::kHost;
  // Host memory is looked up in any case, for its owners.
  if (!host && !allowed) return;
  auto memory = ShareMemory(pool, pool.location, owners);
  if (memory.ok()) {
    if (allowed) pool.memory = *std::move(memory);
  } else if (!host) {
    telemetry::Log(
        telemetry::Level::kWarning, "a pool of ",
        plan::Quote(pool.geometry->model),
        " will stream instead of using cuda-ipc: ", memory.status().message());
  }
}

void PrepareForRdma(Engine& engine, Registration& pool,
                    std::vector<std::shared_ptr<const void>>& owners) {
  pool.pins = MakePins(pool);
  // The NICs let go of the memory before its owners do.
  std::shared_ptr<const void> unpinner(
      nullptr, [pins = pool.pins, memory = std::move(owners)](const void*) {
        pins->Close();
      });
  owners = {std::move(unpinner)};
  if (pool.location.kind == Location::Kind::kHost) return;
  engine.Post([&engine, gpu = Gpus::Get().pci(pool.location.ordinal).value](
                  Parts& /*parts*/) { engine.context().ucx->AddGpu(gpu); });
}

absl::Status CheckTableSize(std::span<const int64_t> pages) {
  if (pages.size() <= plan::kMaxTableEntries) return absl::OkStatus();
  return Exhausted("the block table has ", pages.size(),
                   " entries; the limit is ", plan::kMaxTableEntries);
}

absl::Status CheckOffer(const OfferOptions& options, int layers) {
  KVFERRY_RETURN_IF_ERROR(CheckTableSize(options.pages));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("tokens", options.tokens));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("first_token", options.first_token));
  if (options.first_token > options.tokens) {
    return Invalid("first_token ", options.first_token, " is past the ",
                   options.tokens,
                   " tokens; tokens counts from the start of "
                   "the prompt");
  }
  const int ready = options.ready_layers.value_or(layers);
  if (ready < 0 || ready > layers) {
    return Invalid("ready_layers is ", ready, " in a pool of ", layers,
                   " layers");
  }
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("name", options.name.value_or("")));
  return CheckPositive("lease", options.lease);
}

absl::Status CheckPull(const PullOptions& options, const Registration& pool) {
  KVFERRY_RETURN_IF_ERROR(pool.writable);
  KVFERRY_RETURN_IF_ERROR(CheckTableSize(options.pages));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("first_token", options.first_token));
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("skip_tokens", options.skip_tokens));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(CheckPositive("timeout", options.timeout));
  // Without `tokens`, only the offer says which entries matter.
  if (!options.tokens) return absl::OkStatus();
  KVFERRY_RETURN_IF_ERROR(CheckTokenCount("tokens", *options.tokens));
  return plan::CheckTable(*pool.geometry, options.pages,
                          std::max(options.first_token, options.skip_tokens),
                          *options.tokens, /*distinct=*/true)
      .status();
}

}  // namespace
}  // namespace runtime

using runtime::Activity;
using runtime::Parts;

absl::StatusOr<Pool> Agent::Register(const PoolOptions& options) const {
  runtime::Engine& engine = *state_->engine;
  KVFERRY_RETURN_IF_ERROR(engine.birthplace().Check());
  KVFERRY_ASSIGN_OR_RETURN(plan::Survey survey,
                           plan::SurveyViews(options.model, options.parts));
  KVFERRY_ASSIGN_OR_RETURN(v1::Pool description,
                           plan::Describe(*survey.geometry));
  const Location location = survey.location;
  const uint32_t id = engine.activity().NextPoolId();
  auto pool = std::make_shared<runtime::Registration>(
      core::Issuer{{engine.address(), engine.context().incarnation, id},
                   Random<decltype(core::Issuer::secret)>()},
      std::move(survey), std::move(description));
  KVFERRY_RETURN_IF_ERROR(runtime::SetRank(options, *pool));
  KVFERRY_ASSIGN_OR_RETURN(pool->copier, engine.CopierFor(location));
  pool->writable = runtime::CheckWritable(options, *pool->geometry);

  Activity::Pool entry{.stop = [&engine, id] {
    engine.Post([id](Parts& parts) {
      parts.serving.source().RemovePool(id);
      parts.pulling.CancelPool(id);
      parts.peers.ForgetDestination(id);
    });
  }};
  for (const Part& part : options.parts) {
    for (const View& view : part.layers) entry.owners.push_back(view.owner);
  }
  pool->location = location;
  runtime::Share(engine.context().settings, *pool, entry.owners);
  runtime::PrepareForRdma(engine, *pool, entry.owners);
  KVFERRY_RETURN_IF_ERROR(engine.activity().AddPool(id, std::move(entry), [&] {
    engine.Post([pool](Parts& parts) { parts.serving.source().AddPool(pool); });
  }));
  return Pool(std::make_shared<runtime::PoolState>(state_, std::move(pool)));
}

Pool::Pool(std::shared_ptr<runtime::PoolState> state)
    : state_(std::move(state)) {}

const std::string& Pool::issuer() const { return state_->issuer; }

absl::StatusOr<Offer> Pool::Offer(const OfferOptions& options) const {
  runtime::Engine& engine = state_->engine();
  const runtime::Registration& pool = *state_->pool;
  const int layers = pool.geometry->layers.size();
  KVFERRY_RETURN_IF_ERROR(engine.birthplace().Check());
  KVFERRY_RETURN_IF_ERROR(runtime::CheckOffer(options, layers));
  KVFERRY_ASSIGN_OR_RETURN(
      std::vector<int32_t> table,
      plan::CheckTable(*pool.geometry, options.pages, options.first_token,
                       options.tokens, /*distinct=*/false));
  const core::Ticket ticket = options.name
                                  ? pool.issuer.Named(*options.name)
                                  : pool.issuer.Unnamed(Random<core::Key>());
  auto state = std::make_shared<runtime::OfferState>(state_->agent->engine,
                                                     engine.completions());
  state->ticket = ticket.ToString();
  state->key = ticket.key;
  state->layers = layers;
  state->copier = pool.copier;
  const int ready = options.ready_layers.value_or(layers);
  auto spec = std::make_shared<core::OfferSpec>(
      core::OfferSpec{state->id(), ticket.key, ticket.named, state_->pool,
                      std::move(table), options.first_token, options.tokens,
                      options.tag, options.stream ? 0 : ready,
                      engine.context().Now(), runtime::Bounded(options.lease)});
  auto ended = [owner = state_, state](OfferEnd end) {
    using telemetry::Counter;
    constexpr std::array kEnds = {Counter::kOffersReleased,
                                  Counter::kOffersExpired,
                                  Counter::kOffersRevoked};
    owner->engine().context().counters.Add(kEnds[static_cast<int>(end)]);
    owner->engine().activity().End(owner->pool->id(), Activity::kOffer, [&] {
      state->Finish(end, kvferry::Offer(state));
    });
  };
  KVFERRY_RETURN_IF_ERROR(
      engine.activity().Begin(pool.id(), Activity::kOffer, [&] {
        if (ticket.named) {
          KVFERRY_RETURN_IF_ERROR(engine.context().ledger.Claim(ticket.key));
        }
        engine.Post([spec, ended](Parts& parts) {
          parts.serving.AddOffer(std::move(*spec), ended);
        });
        return absl::OkStatus();
      }));
  kvferry::Offer offer(std::move(state));
  if (options.stream) {
    KVFERRY_RETURN_IF_ERROR(offer.MarkReady(ready, options.stream));
  }
  return offer;
}

absl::StatusOr<Transfer> Pool::Pull(std::span<const std::string> tickets,
                                    const PullOptions& options) const {
  runtime::Engine& engine = state_->engine();
  const runtime::Registration& pool = *state_->pool;
  const Time now = engine.context().Now();
  KVFERRY_ASSIGN_OR_RETURN(auto parsed, engine.ParseTickets(tickets));
  if (parsed.empty()) {
    return Invalid("there are no tickets; pass one for each prefill rank");
  }
  KVFERRY_RETURN_IF_ERROR(runtime::CheckPull(options, pool));
  auto spec = std::make_shared<core::PullSpec>(
      core::PullSpec{.pool = state_->pool,
                     .tickets = std::move(parsed),
                     .pages = {options.pages.begin(), options.pages.end()},
                     .tokens = options.tokens,
                     .first_token = options.first_token,
                     .skip_tokens = options.skip_tokens,
                     .tag = options.tag,
                     .lossy = options.lossy,
                     .verify = options.verify,
                     .keep = options.keep,
                     .gated = options.stream.has_value(),
                     .started = now,
                     .deadline = now + runtime::Bounded(options.timeout),
                     .slice_bytes = pool.copier->slice_bytes()});
  auto state = std::make_shared<runtime::TransferState>(state_->agent->engine,
                                                        engine.completions());
  state->geometry = pool.geometry;
  auto done = [owner = state_, state](absl::StatusOr<Report> result) {
    using telemetry::Counter;
    owner->engine().context().counters.Add(
        result.ok() ? Counter::kPullsSucceeded : Counter::kPullsFailed);
    owner->engine().activity().End(owner->pool->id(), Activity::kPull, [&] {
      state->Finish(std::move(result), Transfer(state));
    });
  };
  KVFERRY_RETURN_IF_ERROR(
      engine.activity().Begin(pool.id(), Activity::kPull, [&] {
        engine.Post([spec, state, done](Parts& parts) {
          parts.pulling.Start(std::move(*spec), state, done);
        });
        return absl::OkStatus();
      }));
  if (options.stream) {
    engine.PostAfter(*pool.copier, options.stream,
                     [id = state->id()](Parts& parts, const auto& status) {
                       parts.pulling.OnPagesFree(id, status);
                     });
  }
  return Transfer(std::move(state));
}

absl::Status Pool::Release(std::span<const std::string> tickets) const {
  return state_->engine().ForEachTicket(
      tickets, [rank = state_->pool->rank, ranks = state_->pool->ranks](
                   Parts& parts, const core::Ticket& ticket) {
        parts.errands.Release(ticket, rank, ranks);
      });
}

void Pool::Close() const { state_->Close(); }

}  // namespace kvferry
