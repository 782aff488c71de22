#include "agent/session/offer_driver.h"

#include <cstring>

#include "agent/base/status.h"
#include "agent/data/stream.h"
#include "agent/telemetry/log.h"

namespace kvferry::session {
namespace {

// Past the limit on peers, this many more are told why; others are cut off.
constexpr int64_t kRefusalsAtOnce = 64;

}  // namespace

OfferDriver::OfferDriver(Environment& environment, core::OfferNames& names)
    : environment_(environment),
      source_(environment.executor.clock(), names, *this,
              environment.settings.limits.early_arrivals),
      due_(environment.executor, [this] { source().Tick(); }) {}

OfferDriver::~OfferDriver() {
  sessions_.clear();
  environment_.executor.Remove(this);
  environment_.counters.Add(telemetry::Counter::kPlans, -counted_plans_);
  environment_.metrics.SetPools(0, 0, 0);
}

void OfferDriver::Accept(std::unique_ptr<transport::Channel> channel) {
  const int64_t limit = environment_.settings.limits.peers;
  const int64_t over = static_cast<int64_t>(sessions_.size()) - limit;
  if (over >= kRefusalsAtOnce) return;
  const core::PeerId id = ++last_peer_;
  SourceSession::Handlers handlers{
      .attached =
          [this, id](const transport::Link::Flow& flow) {
            constexpr int64_t kHeader = core::kChunkHeaderBytes;
            const int64_t payload = flow.chunk_bytes - kHeader;
            source_.SetPeer(id,
                            {payload, flow.window,
                             std::min(payload / 128,
                                      core::Source::Flow().granted_entries)});
          },
      .request =
          [this, id](const v1::Request& request) {
            source().OnRequest(id, request);
            Count();
          },
      .writable = [this] { environment_.executor.Wake(this); },
      .delivered = [this,
                    id](int64_t bytes) { source().OnDelivered(id, bytes); },
      .packed = [this](
                    const auto& chunk,
                    const auto& status) { source().OnPacked(chunk, status); },
      .ended =
          [this, id] {
            source().RemovePeer(id);
            sessions_.erase(id);
          }};
  sessions_[id] = std::make_unique<SourceSession>(
      environment_, std::move(channel),
      over < 0 ? absl::OkStatus()
               : Exhausted("it has reached its limit of ", limit,
                           " peers; raise limits.peers there"),
      std::move(handlers));
}

void OfferDriver::AddPool(data::LocalPool pool) {
  const uint32_t id = pool.pool->id();
  source().AddPool(pool.pool);
  pools_[id] = std::move(pool);
}

void OfferDriver::RemovePool(uint32_t pool) {
  source().RemovePool(pool);
  pools_.erase(pool);
}

void OfferDriver::AddOffer(core::OfferSpec spec,
                           std::function<void(core::OfferNews)> news,
                           std::function<void(OfferEnd)> ended) {
  offers_[spec.serial] = {spec.made, spec.pool->id(), spec.label,
                          std::move(news), std::move(ended)};
  source().offers().Add(std::move(spec));
}

core::Source& OfferDriver::source() {
  environment_.executor.Wake(this);
  return source_;
}

bool OfferDriver::Poll() {
  const bool sent = source_.Pump();
  due_.SetBy(source_.NextDeadline());
  Count();
  return sent;
}

void OfferDriver::Count() {
  const std::array<int64_t, 3> pools = {std::ssize(source_.pools()),
                                        source_.pool_pages(),
                                        source_.offers().pages_held()};
  if (std::exchange(counted_pools_, pools) != pools) {
    environment_.metrics.SetPools(pools[0], pools[1], pools[2]);
  }
  if (source_.plans() == counted_plans_) return;
  environment_.counters.Add(telemetry::Counter::kPlans,
                            source_.plans() - counted_plans_);
  counted_plans_ = source_.plans();
}

std::vector<OfferDriver::Puller> OfferDriver::Pullers() const {
  std::vector<Puller> pullers;
  pullers.reserve(sessions_.size());
  for (const auto& [id, session] : sessions_) {
    pullers.push_back(
        {session->peer(), session->transport(), source_.PlansOf(id)});
  }
  return pullers;
}

void OfferDriver::Reply(core::PeerId peer, v1::Reply reply) {
  sessions_.at(peer)->Reply(std::move(reply));
}

bool OfferDriver::Writable(core::PeerId peer) {
  return sessions_.at(peer)->link().Writable();
}

transport::Link* OfferDriver::LinkFor(const core::OutgoingChunk& chunk) {
  const auto found = sessions_.find(chunk.peer);
  if (found == sessions_.end()) return nullptr;
  environment_.counters.Add(telemetry::Counter::kChunksSent);
  environment_.metrics.OnServed(
      Name(found->second->transport().value_or(Transport::kGrpc)),
      chunk.task.bytes);
  return &found->second->link();
}

bool OfferDriver::Send(const core::OutgoingChunk& chunk) {
  return data::SendPages(
      chunk, *pools_.at(chunk.task.pool->id()).queue,
      [this](const auto& ready) { return LinkFor(ready); },
      [this](const auto& packed, const auto& status) {
        source().OnPacked(packed, status);
      });
}

void OfferDriver::SendTable(const core::OutgoingChunk& chunk,
                            std::span<const int32_t> entries) {
  data::SendBytes(chunk, entries.data(), sessions_.at(chunk.peer)->link());
}

bool OfferDriver::AddWays(core::PeerId peer, const core::Pool& pool,
                          const v1::Open& open, bool mapped, v1::Grant& grant) {
  return sessions_.at(peer)->AddWays(pools_.at(pool.id()), open, mapped, grant);
}

core::Outlet* OfferDriver::OutletFor(core::PeerId peer, const core::Pool& pool,
                                     const v1::Fetch& fetch) {
  return sessions_.at(peer)->OutletFor(pools_.at(pool.id()), fetch);
}

void OfferDriver::OnConfirmed(const v1::Confirm& confirm) {
  environment_.metrics.OnServed(confirm.transport(), confirm.bytes());
}

void OfferDriver::OnFinal(uint64_t serial, OfferEnd end) {
  const auto entry = offers_.extract(serial);
  const Live& offer = entry.mapped();
  const double seconds = Seconds(environment_.Now() - offer.made);
  environment_.metrics.OnOffer(end, seconds);
  Count();
  telemetry::Log(
      end == OfferEnd::kExpired ? LogLevel::kInfo : LogLevel::kDebug, "offer ",
      offer.label.empty() ? Cat(serial) : Quoted(offer.label), " of pool ",
      offer.pool, " ended as ", Name(end), " after ", seconds, " s");
  offer.ended(end);
}

}  // namespace kvferry::session
