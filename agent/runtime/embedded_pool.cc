// Registers an embedded agent's pools, and starts their offers and pulls.
#include "agent/base/status.h"
#include "agent/runtime/devices.h"
#include "agent/runtime/embedded.h"
#include "agent/runtime/engine.h"
#include "agent/runtime/one_sided.h"
#include "agent/runtime/sharing.h"
#include "agent/telemetry/log.h"

namespace kvferry::runtime {
namespace {

void Share(const Settings& settings, Registration& pool, Owners& owners) {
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

void PrepareForRdma(Engine& engine, Registration& pool, Owners& owners) {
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

class EmbeddedControls final : public Controls {
 public:
  EmbeddedControls(std::shared_ptr<Engine> engine, Copier& copier)
      : engine_(std::move(engine)), copier_(copier) {}

  void After(uintptr_t stream, Done done) override {
    copier_.After(stream, std::move(done));
  }

  void Revoke(uint64_t id, const core::Key& key) override {
    engine_->Post([id, key](Parts& parts) {
      parts.serving.source().offers().Revoke(key, id);
    });
  }

  void MarkReady(uint64_t id, const core::Key& key, int layers) override {
    engine_->Post([id, key, layers](Parts& parts) {
      parts.serving.source().offers().MarkReady(key, id, layers);
    });
  }

  void PagesFree(uint64_t id, const absl::Status& status) override {
    engine_->Post(
        [id, status](Parts& parts) { parts.pulling.OnPagesFree(id, status); });
  }

  void Cancel(uint64_t id) override {
    engine_->Post([id](Parts& parts) { parts.pulling.Cancel(id); });
  }

  void WantLayers(uint64_t id) override {
    engine_->Post([id](Parts& parts) { parts.pulling.WantLayers(id); });
  }

 private:
  const std::shared_ptr<Engine> engine_;
  Copier& copier_;  // The engine's.
};

class EmbeddedPool final : public PoolState {
 public:
  EmbeddedPool(std::shared_ptr<AgentState> agent,
               const std::shared_ptr<Engine>& engine,
               const std::shared_ptr<const Registration>& pool)
      : PoolState(std::move(agent), pool),
        engine_(*engine),
        issuer_(pool->issuer.ToString()),
        controls_(std::make_shared<EmbeddedControls>(engine, *pool->copier)) {}

  const std::string& issuer() const override { return issuer_; }

  snapshot::Site site() const override {
    return {pool->geometry,
            pool->regions,
            pool->eraser,
            pool->offered,
            pool->copier->device(),
            pool->rank,
            pool->ranks,
            engine_.context().settings.copy_threads};
  }

 private:
  absl::StatusOr<std::shared_ptr<OfferState>> StartOffer(
      const OfferOptions& options, int ready_layers, std::vector<int32_t> table,
      plan::OfferedSlots::Hold hold) override {
    const core::Ticket ticket = options.name
                                    ? pool->issuer.Named(*options.name)
                                    : pool->issuer.Unnamed(Random<core::Key>());
    auto state = std::make_shared<OfferState>(controls_, engine_.completions(),
                                              ticket, *pool->geometry);
    state->hold = std::move(hold);
    auto spec = std::make_shared<core::OfferSpec>(core::OfferSpec{
        state->id(), ticket.key, ticket.named, pool, std::move(table),
        options.first_token, options.tokens, options.tag, ready_layers,
        engine_.context().Now(), Bounded(options.lease)});
    auto ended = [this, self = shared_from_this(), state](OfferEnd end) {
      using telemetry::Counter;
      constexpr std::array kEnds = {Counter::kOffersReleased,
                                    Counter::kOffersExpired,
                                    Counter::kOffersRevoked};
      engine_.context().counters.Add(kEnds[static_cast<int>(end)]);
      End(state, end);
    };
    KVFERRY_RETURN_IF_ERROR(
        engine_.activity().Begin(pool->id(), Activity::kOffer, [&] {
          if (ticket.named) {
            KVFERRY_RETURN_IF_ERROR(engine_.context().ledger.Claim(ticket.key));
          }
          engine_.Post([spec, ended](Parts& parts) {
            parts.serving.AddOffer(std::move(*spec), ended);
          });
          return absl::OkStatus();
        }));
    return state;
  }

  absl::StatusOr<std::shared_ptr<TransferState>> StartPull(
      Tickets tickets, const PullOptions& options) override {
    const Time now = engine_.context().Now();
    KVFERRY_ASSIGN_OR_RETURN(auto parsed, engine_.ParseTickets(tickets));
    auto spec = std::make_shared<core::PullSpec>(
        core::PullSpec{.pool = pool,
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
                       .deadline = now + Bounded(options.timeout),
                       .slice_bytes = pool->copier->slice_bytes()});
    auto state = std::make_shared<TransferState>(
        controls_, engine_.completions(), pool->geometry);
    auto done = [this, self = shared_from_this(),
                 state](absl::StatusOr<Report> result) {
      using telemetry::Counter;
      engine_.context().counters.Add(result.ok() ? Counter::kPullsSucceeded
                                                 : Counter::kPullsFailed);
      engine_.RecordPull(result);
      End(state, std::move(result));
    };
    KVFERRY_RETURN_IF_ERROR(
        engine_.activity().Begin(pool->id(), Activity::kPull, [&] {
          engine_.Post([spec, state, done](Parts& parts) {
            parts.pulling.Start(std::move(*spec), state, done);
          });
          return absl::OkStatus();
        }));
    return state;
  }

  Engine& engine_;  // Its agent's.
  const std::string issuer_;
  const std::shared_ptr<Controls> controls_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<PoolState>> EmbeddedAgent::Register(
    PoolSpec spec) {
  Engine& engine = *engine_;
  const Settings& settings = engine.context().settings;
  const uint32_t id = engine.activity().NextPoolId();
  const auto pool =
      spec.Register({{engine.address(), engine.context().incarnation, id},
                     Random<decltype(core::Issuer::secret)>()});
  KVFERRY_ASSIGN_OR_RETURN(pool->copier, engine.CopierFor(pool->location));

  Activity::Pool entry{.owners = std::move(spec.owners), .stop = [&engine, id] {
                         engine.Post([id](Parts& parts) {
                           parts.serving.source().RemovePool(id);
                           parts.pulling.CancelPool(id);
                           parts.peers.ForgetDestination(id);
                         });
                       }};
  if (!spec.exported) {
    Share(settings, *pool, entry.owners);
  } else if (settings.Allows(MappingTransport(pool->location.kind))) {
    pool->memory = *std::move(spec.exported);
  }
  PrepareForRdma(engine, *pool, entry.owners);
  KVFERRY_RETURN_IF_ERROR(engine.activity().AddPool(id, std::move(entry), [&] {
    engine.Post([pool](Parts& parts) { parts.serving.source().AddPool(pool); });
  }));
  return std::make_shared<EmbeddedPool>(shared_from_this(), engine_, pool);
}

}  // namespace kvferry::runtime
