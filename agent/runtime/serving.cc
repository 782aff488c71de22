#include "agent/runtime/serving.h"

#include <cstring>

#include "agent/base/status.h"
#include "agent/runtime/copier.h"
#include "agent/runtime/registration.h"
#include "agent/telemetry/log.h"

namespace kvferry::runtime {
namespace {

// Past the limit on peers, this many more are told why; others are cut off.
constexpr int64_t kRefusalsAtOnce = 64;

}  // namespace

Serving::Serving(Context& context)
    : context_(context),
      source_(context.loop->clock(), context.ledger, *this,
              context.settings.limits.early_arrivals),
      leases_(*context.loop, [this] { source().offers().Tick(); }) {}

Serving::~Serving() {
  sessions_.clear();
  context_.loop->Remove(this);
  context_.counters.Add(telemetry::Counter::kPlans, -counted_plans_);
  context_.metrics.SetPools(0, 0, 0);
}

void Serving::Accept(std::unique_ptr<control::Channel> channel) {
  const int64_t limit = context_.settings.limits.peers;
  const int64_t over = static_cast<int64_t>(sessions_.size()) - limit;
  if (over >= kRefusalsAtOnce) return;
  const core::PeerId id = ++last_peer_;
  Downstream::Handlers handlers{
      .attached =
          [this, id](const transport::Link::Flow& flow) {
            constexpr int64_t kHeader = core::kChunkHeaderBytes;
            source_.SetPeer(id, {flow.chunk_bytes - kHeader, flow.window});
          },
      .request =
          [this, id](const v1::Request& request) {
            source().OnRequest(id, request);
            Count();
          },
      .writable = [this] { context_.loop->Wake(this); },
      .ended =
          [this, id] {
            source().RemovePeer(id);
            sessions_.erase(id);
          }};
  sessions_[id] = std::make_unique<Downstream>(
      context_, std::move(channel),
      over < 0 ? absl::OkStatus()
               : Exhausted("it has reached its limit of ", limit,
                           " peers; raise limits.peers there"),
      std::move(handlers));
}

void Serving::AddOffer(core::OfferSpec spec,
                       std::function<void(OfferEnd)> ended) {
  offers_[spec.serial] = {spec.made, spec.pool->id(), std::move(ended)};
  source().offers().Add(std::move(spec));
}

core::Source& Serving::source() {
  context_.loop->Wake(this);
  return source_;
}

bool Serving::Poll() {
  // A timer that fires too early costs less than one that moves all the time.
  const std::optional<Time> due = source_.offers().NextDeadline();
  if (due && (!leases_.set() || *due < leases_.when())) leases_.Set(*due);
  Count();
  return source_.Pump();
}

void Serving::Count() {
  const std::array<int64_t, 3> pools = {std::ssize(source_.pools()),
                                        source_.pool_pages(),
                                        source_.offers().pages_held()};
  if (std::exchange(counted_pools_, pools) != pools) {
    context_.metrics.SetPools(pools[0], pools[1], pools[2]);
  }
  if (source_.plans() == counted_plans_) return;
  context_.counters.Add(telemetry::Counter::kPlans,
                        source_.plans() - counted_plans_);
  counted_plans_ = source_.plans();
}

std::vector<Serving::Puller> Serving::Pullers() const {
  std::vector<Puller> pullers;
  pullers.reserve(sessions_.size());
  for (const auto& [id, session] : sessions_) {
    pullers.push_back({session->peer(), session->kind(), source_.PlansOf(id)});
  }
  return pullers;
}

void Serving::Reply(core::PeerId peer, v1::Reply reply) {
  sessions_.at(peer)->Reply(std::move(reply));
}

bool Serving::Writable(core::PeerId peer) {
  return sessions_.at(peer)->link().Writable();
}

bool Serving::Send(const core::Parcel& parcel) {
  Copier& copier = *Registration::Of(*parcel.pool).copier;
  if (!copier.host_accessible()) {
    SendFromDevice(parcel);
    return false;
  }
  const auto flow = sessions_.at(parcel.reader->peer)->link().flow();
  const kernels::Stores stores = flow.in_receivers_memory
                                     ? kernels::Stores::kStreaming
                                     : kernels::Stores::kCached;
  SendChunk(parcel, [&](std::byte* payload) {
    copies_.clear();
    parcel.Pack(payload, copies_);
    copier.RunNow(copies_, stores);
  });
  return true;
}

void Serving::SendFromDevice(const core::Parcel& parcel) {
  Copier* copier = Registration::Of(*parcel.pool).copier;
  copier->WithStaging(parcel.bytes, [this, parcel, copier](std::byte* staging) {
    copies_.clear();
    parcel.Pack(staging, copies_);
    copier->Submit(
        copies_, kernels::Stores::kCached,
        [this, parcel, copier, staging](const absl::Status& status) {
          if (status.ok() && sessions_.contains(parcel.reader->peer)) {
            SendChunk(parcel, [&](std::byte* payload) {
              std::memcpy(payload, staging, parcel.bytes);
            });
          }
          copier->ReturnStaging(staging);
          source().OnPacked(parcel, status);
        });
  });
}

void Serving::SendChunk(const core::Parcel& parcel,
                        transport::Link::Fill pack) {
  context_.counters.Add(telemetry::Counter::kChunksSent);
  context_.metrics.OnServed(Name(sessions_.at(parcel.reader->peer)->kind()),
                            parcel.bytes);
  const size_t bytes = core::kChunkHeaderBytes + parcel.bytes;
  sessions_.at(parcel.reader->peer)
      ->link()
      .SendChunk(bytes, [&](std::byte* chunk) {
        pack(chunk + core::kChunkHeaderBytes);
        core::SealChunk(parcel.header, parcel.reader->verify, {chunk, bytes});
      });
}

bool Serving::GrantOneSided(core::PeerId peer, const core::Pool& pool,
                            const v1::Open& open, v1::Grant& grant) {
  return sessions_.at(peer)->GrantGets(pool, open, grant);
}

void Serving::OnConfirmed(const v1::Confirm& confirm) {
  context_.metrics.OnServed(confirm.transport(), confirm.bytes());
}

void Serving::OnFinal(uint64_t serial, OfferEnd end) {
  const auto entry = offers_.extract(serial);
  const Live& offer = entry.mapped();
  const double seconds = Seconds(context_.Now() - offer.made);
  context_.metrics.OnOffer(end, seconds);
  Count();
  telemetry::Log(end == OfferEnd::kExpired ? LogLevel::kInfo : LogLevel::kDebug,
                 "offer ", serial, " of pool ", offer.pool, " ended as ",
                 Name(end), " after ", seconds, " s");
  offer.ended(end);
}

}  // namespace kvferry::runtime
