// Registers pools with a sidecar, and has it run their offers and pulls.
#include <unistd.h>

#include "agent/api/tickets.h"
#include "agent/base/device_status.h"
#include "agent/base/random.h"
#include "agent/base/status.h"
#include "agent/memory/sharing.h"
#include "agent/sidecar/attachment.h"
#include "agent/sidecar/backend.h"
#include "agent/telemetry/log.h"

namespace kvferry::sidecar {
namespace {

wire::Command About(uint64_t target) {
  wire::Command command;
  command.set_target(target);
  return command;
}

class SidecarControls final : public api::Controls {
 public:
  SidecarControls(const std::shared_ptr<Attachment>& attachment,
                  std::weak_ptr<device::Device> device)
      : attachment_(attachment), device_(std::move(device)) {}

  void After(uintptr_t stream, Done done) override {
    const auto device = device_.lock();
    if (device == nullptr) return;
    device->After(stream, [done = std::move(done)](const std::string& error) {
      done(DeviceStatus(error));
    });
  }

  void Revoke(uint64_t id, const core::Key& /*key*/) override {
    Tell(id, [](wire::Command& command) { command.mutable_revoke(); });
  }

  void Grow(uint64_t id, const core::Key& /*key*/,
            const core::Growth& growth) override {
    Tell(id, [&](wire::Command& command) {
      if (growth.table == nullptr)
        return command.set_mark_ready(growth.ready_layers);
      wire::Growth& message = *command.mutable_grow();
      message.mutable_pages()->Add(growth.table->begin(), growth.table->end());
      message.set_ready_tokens(growth.ready_tokens);
      message.set_ready_layers(growth.ready_layers);
    });
  }

  void PagesFree(uint64_t id, const absl::Status& status) override {
    Tell(id, [&](wire::Command& command) {
      SetError(status, *command.mutable_pages_free());
    });
  }

  void Cancel(uint64_t id) override {
    Tell(id, [](wire::Command& command) { command.mutable_cancel(); });
  }

  void WantLayers(uint64_t id) override {
    Tell(id, [](wire::Command& command) { command.mutable_want_layers(); });
  }

 private:
  // Where it cannot be sent, the work has ended with its sidecar.
  void Tell(uint64_t id, absl::FunctionRef<void(wire::Command&)> fill) const {
    wire::Command command = About(id);
    fill(command);
    attachment_->client.Send(command).IgnoreError();
  }

  const std::shared_ptr<Attachment> attachment_;
  const std::weak_ptr<device::Device> device_;
};

Report ReportOf(const wire::Report& report, Duration taken) {
  const auto wait = [&](int stage) {
    return stage < report.waits_size() ? report.waits(stage) : 0;
  };
  return {report.mode(),      report.reason(),
          report.transport(), report.bytes(),
          Seconds(taken),     report.sources(),
          report.tokens(),    {wait(0), wait(1), wait(2), wait(3), wait(4)}};
}

class SidecarPoolState final : public api::PoolState {
 public:
  SidecarPoolState(std::shared_ptr<api::Backend> agent,
                   const std::shared_ptr<Attachment>& attachment,
                   core::PoolPtr pool,
                   std::shared_ptr<SidecarPool> sidecar_pool,
                   const std::weak_ptr<device::Device>& device)
      : PoolState(std::move(agent), std::move(pool)),
        attachment_(*attachment),
        sidecar_pool_(std::move(sidecar_pool)),
        device_(device),
        controls_(std::make_shared<SidecarControls>(attachment, device)) {}

  const std::string& issuer() const override {
    return sidecar_pool_->issuer_text();
  }

  absl::Status Publish(const std::string& label) override {
    return attachment_.Publish(*sidecar_pool_, label);
  }

  snapshot::PoolAccess access() const override {
    return {pool->geometry,  pool->regions,
            pool->eraser,    pool->offered,
            *device_.lock(), pool->rank,
            pool->ranks,     AgentOptions().copy_threads};
  }

  void Close() override {
    if (agent->fork_guard().forked()) return;
    api::PoolState::Close();
    sidecar_pool_->AwaitUnmapped();
  }

 private:
  absl::StatusOr<std::shared_ptr<api::OfferState>> StartOffer(
      const OfferOptions& options, const core::Growth& ready,
      std::unique_ptr<api::Promise> promise) override {
    wire::Command command = About(pool->id());
    wire::Offer& offer = *command.mutable_offer();
    // A pull may reach the sidecar before this does, and waits only for a name.
    const auto random = Random<core::Key>();
    offer.set_name(
        options.name.value_or(std::string(random.begin(), random.end())));
    offer.mutable_pages()->Add(ready.table->begin(), ready.table->end());
    offer.set_tokens(options.tokens);
    offer.set_first_token(options.first_token);
    offer.set_lease(Bounded(options.lease).count());
    offer.set_tag(options.tag);
    offer.set_label(options.label);
    offer.set_ready_layers(ready.ready_layers);
    if (promise->grows()) offer.set_ready_tokens(ready.ready_tokens);
    offer.set_tell_claim(true);

    std::shared_ptr<api::OfferState> state;
    KVFERRY_RETURN_IF_ERROR(attachment_.Counted(
        agent->admission().Begin(pool->id(), api::Admission::kOffer, [&] {
          KVFERRY_ASSIGN_OR_RETURN(const auto issuer,
                                   attachment_.IssuerOf(sidecar_pool_));
          state = std::make_shared<api::OfferState>(
              controls_, agent->completions(), issuer.Named(offer.name()),
              *pool->geometry, std::move(promise), options);
          KVFERRY_RETURN_IF_ERROR(attachment_.names.Claim(state->key));
          command.set_id(state->id());
          absl::Status sent = attachment_.client.Send(
              command,
              [this, self = shared_from_this(), state](
                  const auto& status, const wire::Event& event, const auto&) {
                event.has_claimed() ? state->OnNews(core::OfferNews::kClaimed)
                                    : OnOfferEnd(state, status, event);
              });
          if (!sent.ok()) attachment_.names.Unclaim(state->key);
          return sent;
        })));
    return state;
  }

  void OnOfferEnd(const std::shared_ptr<api::OfferState>& state,
                  const absl::Status& status, const wire::Event& event) const {
    OfferEnd end = OfferEnd::kRevoked;
    if (status.ok() && event.offer_end() == wire::RELEASED) {
      end = OfferEnd::kReleased;
    } else if (status.ok() && event.offer_end() == wire::EXPIRED) {
      end = OfferEnd::kExpired;
    } else if (event.has_error()) {
      telemetry::Log(telemetry::Level::kWarning,
                     "the sidecar refused an offer: ", status.message());
    }
    if (event.delivered()) state->OnNews(core::OfferNews::kDelivered);
    attachment_.names.End(state->key, true, end);
    End(state, end);
  }

  absl::StatusOr<std::shared_ptr<api::PullState>> StartPull(
      api::Tickets tickets, const PullOptions& options) override {
    const Time started = attachment_.clock.Now();
    KVFERRY_RETURN_IF_ERROR(attachment_.Counted(
        api::ParseTickets(tickets, attachment_.terms().dial).status()));
    auto state = std::make_shared<api::PullState>(
        controls_, agent->completions(), pool->geometry, options.label);
    wire::Command command = About(pool->id());
    command.set_id(state->id());
    wire::Pull& pull = *command.mutable_pull();
    pull.mutable_tickets()->Add(tickets.begin(), tickets.end());
    pull.mutable_pages()->Add(options.pages.begin(), options.pages.end());
    if (options.tokens) pull.set_tokens(*options.tokens);
    pull.set_first_token(options.first_token);
    pull.set_skip_tokens(options.skip_tokens);
    pull.set_deadline(
        attachment_.client.OnItsClock(started + Bounded(options.timeout)));
    pull.set_tag(options.tag);
    pull.set_label(options.label);
    pull.set_lossy(options.lossy);
    pull.set_verify(options.verify);
    pull.set_keep(options.keep);
    pull.set_rank(pool->rank);
    pull.set_ranks(pool->ranks);
    pull.set_gated(options.stream.has_value());

    std::vector<std::string> to_release;
    if (!options.keep) to_release.assign(tickets.begin(), tickets.end());
    auto answer = [this, self = shared_from_this(), state, started,
                   to_release = std::move(to_release)](
                      const absl::Status& status, const wire::Event& event,
                      const auto&) {
      if (event.has_layers()) return state->SetLayers(event.layers());
      if (status.ok()) {
        return End(state,
                   ReportOf(event.report(), attachment_.clock.Now() - started));
      }
      if (!event.has_error()) ReleaseLater(to_release);
      End(state, status);
    };
    KVFERRY_RETURN_IF_ERROR(attachment_.Counted(
        agent->admission().Begin(pool->id(), api::Admission::kPull, [&] {
          KVFERRY_RETURN_IF_ERROR(attachment_.IssuerOf(sidecar_pool_).status());
          return attachment_.client.Send(command, std::move(answer));
        })));
    return state;
  }

  void ReleaseLater(api::Tickets tickets) const {
    if (tickets.empty()) return;
    wire::Command command;
    wire::Tickets& release = *command.mutable_release();
    release.mutable_tickets()->Add(tickets.begin(), tickets.end());
    release.set_rank(pool->rank);
    release.set_ranks(pool->ranks);
    attachment_.SendToNextSidecar(std::move(command));
  }

  Attachment& attachment_;  // Its agent's.
  const std::shared_ptr<SidecarPool> sidecar_pool_;
  const std::weak_ptr<device::Device> device_;
  const std::shared_ptr<api::Controls> controls_;
};

// The kernel charges a page to the container that touches it first, and a
// sidecar's limit is far below a pool's size. Reading shared memory is enough.
absl::Status Populate(const core::Pool& pool, const Interrupted& interrupted) {
  constexpr int64_t kPagesBetweenPolls = 1 << 14;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const std::vector<plan::Extent> used =
      memory::Footprint::Of(*pool.geometry).used;
  int64_t touched = 0;
  for (size_t i = 0; i < used.size(); ++i) {
    const volatile std::byte* region = pool.regions[i];
    for (int64_t at = used[i].begin; at < used[i].end + page; at += page) {
      [[maybe_unused]] const std::byte read =
          region[std::min(at, used[i].end - 1)];
      if (++touched % kPagesBetweenPolls == 0 && interrupted && interrupted()) {
        return absl::CancelledError("the call was interrupted");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CannotShare(const Location& location, const absl::Status& why) {
  return Refused("a sidecar cannot reach this pool: ", why.message(),
                 location.kind == Location::Kind::kHost
                     ? "; make its arrays as views of that memory, or"
                     : "; or else",
                 " use an agent with no sidecar");
}

}  // namespace

absl::StatusOr<std::shared_ptr<api::PoolState>> SidecarBackend::Register(
    api::PoolSpec spec) {
  Attachment& attachment = *attachment_;
  KVFERRY_RETURN_IF_ERROR(admission().CheckOpen());
  const uint32_t id = admission().NextPoolId();
  const auto pool = spec.Register({.origin = {.pool = id}});
  KVFERRY_ASSIGN_OR_RETURN(const auto device,
                           attachment.DeviceFor(pool->location));
  auto shared = memory::ShareMemory(*pool, spec.owners);
  if (!shared.ok()) return CannotShare(pool->location, shared.status());

  wire::Command command = About(id);
  wire::Register& request = *command.mutable_register_pool();
  *request.mutable_pool() = pool->description;
  *request.mutable_memory() = *std::move(shared);
  request.set_rank(pool->rank);
  request.set_ranks(pool->ranks);
  request.set_writable(pool->writable.ok());
  const bool host = pool->location.kind == Location::Kind::kHost;
  if (host) KVFERRY_RETURN_IF_ERROR(Populate(*pool, spec.interrupted));
  const auto sidecar_pool = std::make_shared<SidecarPool>(
      std::move(command), host ? api::Owners() : spec.owners);
  KVFERRY_RETURN_IF_ERROR(attachment.Register(sidecar_pool, spec.interrupted));

  const auto withdraw = [&attachment, id] { attachment.Withdraw(id); };
  if (auto added = admission().AddPool(id, {spec.owners, withdraw}, [] {});
      !added.ok()) {
    withdraw();
    return added;
  }
  return std::make_shared<SidecarPoolState>(shared_from_this(), attachment_,
                                            pool, sidecar_pool, device);
}

}  // namespace kvferry::sidecar
