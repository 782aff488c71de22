// Registers an embedded agent's pools, and starts their offers and pulls.
#include "agent/base/status.h"
#include "agent/data/gets.h"
#include "agent/local/backend.h"
#include "agent/local/local_agent.h"
#include "agent/memory/gpus.h"
#include "agent/memory/sharing.h"
#include "agent/telemetry/log.h"
#include "agent/transport/ucx/build.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::local {
namespace {

void Share(const config::Settings& settings, core::Pool& pool,
           api::Owners& owners) {
  const bool allowed =
      settings.Allows(memory::MappingTransport(pool.location.kind));
  const bool host = pool.location.kind == Location::Kind::kHost;
  // Host memory is looked up in any case, for its owners.
  if (!host && !allowed) return;
  auto shared = memory::ShareMemory(pool, owners);
  if (shared.ok()) {
    if (allowed) pool.memory = *std::move(shared);
  } else if (!host) {
    telemetry::Log(telemetry::Level::kWarning, "a pool of ",
                   Quoted(pool.geometry->model),
                   " will be staged, since cuda-ipc cannot map it: ",
                   shared.status().message());
  }
}

std::shared_ptr<transport::NicRegistration> PrepareForRdma(
    const core::Pool& pool, api::Owners& owners) {
  auto nics = data::RegistrationFor(pool);
  // The NICs let go of the memory before its owners do.
  std::shared_ptr<const void> owner(
      nullptr,
      [nics, kept = std::move(owners)](const void*) { nics->Close(); });
  owners = {std::move(owner)};
  return nics;
}

// Only where a peer could need them, since they take the engine's GPU memory.
void ReserveSlots(const config::Settings& settings, const core::Pool& pool,
                  data::Staging& staging) {
  const auto& segments = pool.memory.segments();
  const bool surely_mapped = !segments.empty() && !segments[0].cuda_files() &&
                             !segments[0].cuda_fabric();
  if (settings.Allows(Transport::kCudaIpc) && !surely_mapped)
    staging.Reserve(data::Staging::kOwn);
  if (settings.Allows(Transport::kRdma) && transport::HasRdmaDevice()) {
    staging.Reserve(transport::UcxModules().contains("cuda")
                        ? data::Staging::kOwn
                        : data::Staging::kPinned);
  } else if (settings.Allows(Transport::kTcp) ||
             settings.Allows(Transport::kGrpc)) {
    staging.Reserve(data::Staging::kPinned);  // For lanes.
  }
}

class LocalControls final : public api::Controls {
 public:
  LocalControls(std::shared_ptr<LocalAgent> local, data::DeviceQueue& queue)
      : local_(std::move(local)), queue_(queue) {}

  void After(uintptr_t stream, Done done) override {
    queue_.After(stream, std::move(done));
  }

  void Revoke(uint64_t id, const core::Key& key) override {
    local_->Post([id, key](LoopState& state) {
      state.offers.source().offers().Revoke(key, id);
    });
  }

  void Grow(uint64_t id, const core::Key& key,
            const core::Growth& growth) override {
    local_->Post([id, key, growth](LoopState& state) {
      state.offers.source().offers().Grow(key, id, growth);
    });
  }

  void PagesFree(uint64_t id, const absl::Status& status) override {
    local_->Post([id, status](LoopState& state) {
      state.pulls.OnPagesFree(id, status);
    });
  }

  void Cancel(uint64_t id) override {
    local_->Post([id](LoopState& state) { state.pulls.Cancel(id); });
  }

  void WantLayers(uint64_t id) override {
    local_->Post([id](LoopState& state) { state.pulls.WantLayers(id); });
  }

 private:
  const std::shared_ptr<LocalAgent> local_;
  data::DeviceQueue& queue_;  // The agent's.
};

class LocalPoolState final : public api::PoolState {
 public:
  LocalPoolState(std::shared_ptr<api::Backend> agent,
                 const std::shared_ptr<LocalAgent>& local,
                 const data::LocalPool& pool)
      : PoolState(std::move(agent), pool.pool),
        local_(*local),
        local_pool_(pool),
        issuer_(pool.pool->issuer.ToString()),
        controls_(std::make_shared<LocalControls>(local, *pool.queue)) {}

  const std::string& issuer() const override { return issuer_; }

  absl::Status Publish(const std::string& label) override {
    return local_.labels().Add(label, pool->issuer);
  }

  snapshot::PoolAccess access() const override {
    return {pool->geometry,
            pool->regions,
            pool->eraser,
            pool->offered,
            local_pool_.queue->device(),
            pool->rank,
            pool->ranks,
            local_.settings().copy_threads};
  }

 private:
  absl::StatusOr<std::shared_ptr<api::OfferState>> StartOffer(
      const OfferOptions& options, const core::Growth& ready,
      std::unique_ptr<api::Promise> promise) override {
    const core::Ticket ticket = options.name
                                    ? pool->issuer.Named(*options.name)
                                    : pool->issuer.Unnamed(Random<core::Key>());
    auto state = std::make_shared<api::OfferState>(
        controls_, local_.completions(), ticket, *pool->geometry,
        std::move(promise), options);
    auto spec = std::make_shared<core::OfferSpec>(core::OfferSpec{
        state->id(), ticket.key, ticket.named, pool, ready.table,
        options.first_token, options.tokens, options.tag, ready.ready_layers,
        local_.Now(), Bounded(options.lease), state->promise->grows(),
        ready.ready_tokens, options.label});
    auto ended = [this, self = shared_from_this(), state](OfferEnd end) {
      using telemetry::Counter;
      constexpr std::array kEnds = {Counter::kOffersReleased,
                                    Counter::kOffersExpired,
                                    Counter::kOffersRevoked};
      local_.counters().Add(kEnds[static_cast<int>(end)]);
      End(state, end);
    };
    KVFERRY_RETURN_IF_ERROR(
        local_.admission().Begin(pool->id(), api::Admission::kOffer, [&] {
          if (ticket.named) {
            KVFERRY_RETURN_IF_ERROR(local_.names().Claim(ticket.key));
          }
          local_.Post([spec, state, ended](LoopState& loop) {
            loop.offers.AddOffer(
                std::move(*spec),
                std::bind_front(&api::OfferState::OnNews, state), ended);
          });
          return absl::OkStatus();
        }));
    return state;
  }

  absl::StatusOr<std::shared_ptr<api::PullState>> StartPull(
      api::Tickets tickets, const PullOptions& options) override {
    const Time now = local_.Now();
    KVFERRY_ASSIGN_OR_RETURN(auto parsed, local_.ParseTickets(tickets));
    auto state = std::make_shared<api::PullState>(
        controls_, local_.completions(), pool->geometry, options.label);
    auto spec = std::make_shared<core::PullSpec>(
        core::PullSpec{.id = state->id(),
                       .pool = pool,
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
                       .deadline = now + Bounded(options.timeout)});
    auto done = [this, self = shared_from_this(),
                 state](absl::StatusOr<Report> result) {
      using telemetry::Counter;
      local_.counters().Add(result.ok() ? Counter::kPullsSucceeded
                                        : Counter::kPullsFailed);
      if (!result.ok() && !state->label.empty())
        result = Annotate(Quoted(state->label), result.status());
      local_.RecordPull(result, state->label);
      End(state, std::move(result));
    };
    KVFERRY_RETURN_IF_ERROR(
        local_.admission().Begin(pool->id(), api::Admission::kPull, [&] {
          local_.Post([spec, to = local_pool_, state, done](LoopState& loop) {
            loop.pulls.Start(
                std::move(*spec), to,
                {[state](int layers) { state->SetLayers(layers); }, done});
          });
          return absl::OkStatus();
        }));
    return state;
  }

  LocalAgent& local_;  // Its agent's.
  const data::LocalPool local_pool_;
  const std::string issuer_;
  const std::shared_ptr<api::Controls> controls_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<api::PoolState>> LocalBackend::Register(
    api::PoolSpec spec) {
  LocalAgent& local = *local_;
  const config::Settings& settings = local.settings();
  KVFERRY_ASSIGN_OR_RETURN(auto* equipment,
                           local.EquipmentFor(spec.memory.location));
  const uint32_t id = local.admission().NextPoolId() | equipment->place
                                                           << core::kPlaceShift;
  const auto pool = spec.Register({{local.address(), local.incarnation(), id},
                                   Random<decltype(core::Issuer::secret)>()});
  data::LocalPool usable{
      .pool = pool,
      .queue = &*equipment->queue,
      .staging = equipment->staging ? &*equipment->staging : nullptr};
  api::Admission::Pool entry{
      .owners = std::move(spec.owners), .stop = [&local, id] {
        local.Post([id](LoopState& state) { state.ClosePool(id); });
      }};
  if (!spec.exported) {
    Share(settings, *pool, entry.owners);
  } else if (settings.Allows(memory::MappingTransport(pool->location.kind))) {
    pool->memory = *std::move(spec.exported);
  }
  if (usable.staging != nullptr && !usable.queue->host_accessible())
    ReserveSlots(settings, *pool, *usable.staging);
  usable.nics = PrepareForRdma(*pool, entry.owners);
  // Its labels go with its memory, when no call can add one any more.
  entry.owners.emplace_back(
      nullptr, [&local, id](const void*) { local.labels().Remove(id); });
  KVFERRY_RETURN_IF_ERROR(local.admission().AddPool(id, std::move(entry), [&] {
    local.Post([usable](LoopState& state) { state.offers.AddPool(usable); });
  }));
  return std::make_shared<LocalPoolState>(shared_from_this(), local_, usable);
}

}  // namespace kvferry::local
