#include "agent/session/puller_session.h"

#include <utility>

#include "agent/base/status.h"
#include "agent/core/pull.h"

namespace kvferry::session {
namespace {

using core::kPullIds;

// Silence is counted in ticks and not on the clock, so that a pause of this
// process is not blamed on the peer.
constexpr std::chrono::milliseconds kTick{200};
constexpr int kTicksToPing = 2;
constexpr int kTicksToSilence = 4;
constexpr int kTicksToGiveUpHandshake = 150;

// Ids below kPullIds are the session's own: notices, the handshake, then the
// remote pools.
constexpr uint64_t kNoticeId = 0;
constexpr uint64_t kPingId = 1;

// Here, two connections that are not tuned carry 4 GB/s.
constexpr std::chrono::milliseconds kFar{2};

constexpr size_t kMaxLeases = 1 << 14;  // More than any source has slots.

}  // namespace

PullerSession::PullerSession(Environment& environment, CreditTriage& triage,
                             std::unique_ptr<transport::Channel> channel,
                             const Target& target, Handlers handlers)
    : environment_(environment),
      triage_(triage),
      target_(target),
      handlers_(std::move(handlers)),
      ticker_(environment.executor, [this] { Tick(); }),
      channel_(std::move(channel)) {
  counted_.emplace(environment.counters, telemetry::Counter::kPeers);
  FrameReader::Handlers reading{
      .frame = [this](const v1::Frame& frame) { OnFrame(frame); },
      .broken = [this](const absl::Status& why) { Close(why); },
      .chunk = [this](std::span<const std::byte> bytes) { OnChunk(bytes); }};
  channel_->Start(reader_.emplace(environment.executor, reading));
  reading.broken = [this](const absl::Status& why) {
    ready_ ? Close(why) : handshake_->OnLinkBroken(why);
  };
  handshake_.emplace(environment, *channel_, target, std::move(reading),
                     [this](auto outcome) { OnHandshake(std::move(outcome)); });
  ticker_.SetAfter(kTick);
}

void PullerSession::OnHandshake(absl::StatusOr<Handshake::Outcome> outcome) {
  if (!outcome.ok()) return CloseSoon(outcome.status());
  link_ = *std::move(outcome);
  lanes_.emplace(
      environment_, link_.route.encrypted,
      transport::Lanes::Address{.ip = channel_->peer().value_or(Ip()),
                                .named = target_.address,
                                .incarnation = target_.incarnation,
                                .far = link_.round_trip > kFar},
      PullerLanes::Handlers{[this] { return idle(); },
                            [this](const auto& why) { CloseSoon(why); },
                            [this](const auto& head, auto then) {
                              OnAnnounced(head, std::move(then));
                            }});
  pools_.emplace(
      environment_, link_.route, link_.link,
      [weak = weak_from_this()](v1::Request request) {
        if (const auto self = weak.lock()) self->Send(std::move(request));
      },
      handlers_.warn);
  ready_ = true;
  handlers_.ready(*this);
}

void PullerSession::Add(Subscription& subscription) {
  subscriptions_[subscription.number_] = &subscription;
  if (!ticker_.set() && !silent_) ticker_.SetAfter(kTick);
}

void PullerSession::Remove(const Subscription& subscription) {
  subscriptions_.erase(subscription.number_);
  if (retired_) Retire();
}

void PullerSession::Send(v1::Request request) {
  if (closed_) return;
  if (request.has_fetch())
    GiveCredit(/*even_if_late=*/true);  // It may be a short one.
  // A plan is made and forgotten on one link, so that neither overtakes the
  // other.
  const bool control =
      request.has_negotiate() || request.has_forget() || link_.link == nullptr;
  v1::Frame frame;
  *frame.mutable_request() = std::move(request);
  SendFrame(environment_,
            control ? static_cast<transport::Link&>(*channel_) : *link_.link,
            frame);
}

void PullerSession::OnFrame(const v1::Frame& frame) {
  if (!frame.has_reply()) return;
  Heard();
  const v1::Reply& reply = frame.reply();
  if (!ready_) return handshake_->OnReply(reply);
  if (reply.has_staged()) return OnStaged(reply);
  if (reply.id() < kPullIds) {
    if (reply.id() == kNoticeId || reply.id() >= Handshake::kHandshakeIds)
      pools_->OnReply(reply);
    return;
  }
  const auto found = subscriptions_.find(reply.id() / kPullIds);
  if (found == subscriptions_.end()) return;
  v1::Reply own = reply;
  own.set_id(reply.id() % kPullIds);
  found->second->OnReply(own);
}

void PullerSession::OnChunk(std::span<const std::byte> bytes) {
  const auto chunk = core::Chunk::Parse(bytes);
  if (!chunk.ok()) return CloseSoon(chunk.status());
  if (!ready_ || ++received_ - credited_ > link_.window) {
    return CloseSoon(absl::DataLossError("it sends chunks without credit"));
  }
  Heard();
  triage_.OnArrived(id_, chunk->payload.size());
  const auto found = subscriptions_.find(chunk->header.id / kPullIds);
  if (found != subscriptions_.end())
    found->second->OnChunk(chunk->header.id % kPullIds, *chunk);
  GiveCredit(/*even_if_late=*/false);
}

void PullerSession::OnStaged(const v1::Reply& reply) {
  if (++leases_ > kMaxLeases)
    return CloseSoon(absl::DataLossError("it lends slots that it cannot have"));
  ++staged_;
  const v1::Staged& staged = reply.staged();
  triage_.OnArrived(id_, staged.bytes());
  const auto bulk = std::make_shared<Executor::Bulk>(environment_.executor);
  const data::SlotReader::Lease lease(
      this, [weak = weak_from_this(), slot = staged.slot(), bulk](const void*) {
        const auto self = weak.lock();
        if (self == nullptr) return;
        self->slots_read_.push_back(slot);
        self->GiveCredit(/*even_if_late=*/false);
      });
  const auto found = subscriptions_.find(reply.id() / kPullIds);
  if (found != subscriptions_.end())
    found->second->OnStaged(reply.id() % kPullIds, staged, lease);
}

void PullerSession::OnAnnounced(const transport::LaneHead& head,
                                transport::Lanes::Handlers::Then then) {
  const core::Chunk chunk =
      *core::Chunk::Parse(std::as_bytes(std::span(&head, 1)));
  if (const absl::Status intact = core::CheckDigest(chunk); !intact.ok())
    return CloseSoon(intact);
  Heard();
  held_lanes_.emplace_back(
      [this, header = chunk.header, then = std::move(then)] {
        ++staged_;
        const auto found = subscriptions_.find(header.id / kPullIds);
        found != subscriptions_.end()
            ? triage_.OnArrived(id_, found->second->OnAnnounced(header, then))
            : then(nullptr);
      });
  GiveCredit(/*even_if_late=*/false);
}

std::shared_ptr<void> PullerSession::HoldCredit() {
  ++held_;
  return {this, [self = shared_from_this()](void*) {
            --self->held_;
            self->GiveCredit(/*even_if_late=*/false);
          }};
}

void PullerSession::Track(const Urgency& work) {
  if (!closed_) triage_.Track(id_, work);
}

void PullerSession::GiveCredit(bool even_if_late) {
  const int64_t due = received_ - held_ - credited_;
  const bool enough = 4 * due >= link_.window;
  // Several at once wake the source less often.
  const bool slots = !slots_read_.empty() &&
                     slots_read_.size() >= std::min<size_t>(leases_ / 2, 4);
  if (closed_ || (!enough && !slots && held_lanes_.empty()) ||
      (!even_if_late &&
       triage_.Withholds(id_, [this] { GiveCredit(/*even_if_late=*/true); }))) {
    return;
  }
  for (auto& lane : std::exchange(held_lanes_, {})) {
    environment_.executor.Post(
        [self = shared_from_this(), lane = std::move(lane)] {
          if (!self->closed_) lane();
        });
  }
  for (v1::Slot& slot : std::exchange(slots_read_, {})) {
    --leases_;
    v1::Request request;
    *request.mutable_slot_read() = std::move(slot);
    Send(std::move(request));
  }
  if (!enough) return;
  v1::Request request;
  request.set_credit(credited_ += due);
  Send(std::move(request));
}

void PullerSession::Heard() {
  silent_ticks_ = 0;
  if (!std::exchange(silent_, false)) return;
  ticker_.SetAfter(kTick);
  handlers_.silence();
}

void PullerSession::Tick() {
  if (ready_ && idle()) {
    silent_ticks_ = 0;
    return;
  }
  if (++silent_ticks_ == kTicksToGiveUpHandshake)
    return Close(Unavailable("it has not answered"));
  if (!ready_) {
    handshake_->Tick();
  } else if (silent_ticks_ == kTicksToPing) {
    v1::Request request;
    request.set_id(kPingId);
    request.mutable_ping();
    Send(std::move(request));
  }
  if (!ready_ || silent_ticks_ < kTicksToSilence) {
    // On a common beat, so that many silent peers cost one wake-up.
    const Time due = environment_.Now() + kTick * 3 / 2;
    ticker_.Set(due - due.time_since_epoch() % kTick);
  }
  if (silent_ticks_ != kTicksToSilence) return;
  silent_ = true;
  handlers_.silence();
}

void PullerSession::Retire() {
  retired_ = true;
  if (idle()) CloseSoon(Unavailable("its session was replaced"));
}

void PullerSession::CloseSoon(const absl::Status& why) {
  if (closed_) return;
  environment_.executor.Post(
      [self = shared_from_this(), why] { self->Close(why); });
}

void PullerSession::Close(const absl::Status& why) {
  if (std::exchange(closed_, true)) return;
  const auto self = shared_from_this();
  ticker_.Cancel();
  triage_.Forget(id_);
  pools_.reset();
  held_lanes_.clear();
  lanes_.reset();
  link_.link.reset();
  link_.reader.reset();
  handshake_.reset();
  channel_.reset();
  reader_.reset();
  counted_.reset();
  handlers_.closed(*this, why);
}

}  // namespace kvferry::session
