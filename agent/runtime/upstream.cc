#include "agent/runtime/upstream.h"

#include "agent/base/status.h"
#include "agent/core/pull.h"

namespace kvferry::runtime {
namespace {

using core::kPullIds;

// Silence is counted in ticks and not on the clock, so that a pause of this
// process is not blamed on the peer.
constexpr std::chrono::milliseconds kTick{200};
constexpr int kTicksToPing = 2;
constexpr int kTicksToStall = 4;

// Client 0 is the session itself: notices, the handshake, then the catalog.
constexpr uint64_t kNoticeId = 0;
constexpr uint64_t kPingId = 1;

}  // namespace

Upstream::Seat::Seat(std::shared_ptr<Upstream> session, Client& client)
    : session_(std::move(session)), number_(++session_->last_client_) {
  session_->clients_[number_] = &client;
  if (!session_->ticker_.set()) session_->ticker_.SetAfter(kTick);
}

Upstream::Seat::~Seat() {
  session_->clients_.erase(number_);
  if (session_->retired_) session_->Retire();
}

void Upstream::Seat::Send(v1::Request request) const {
  request.set_id(number_ * kPullIds + request.id());
  session_->Send(std::move(request));
}

Upstream::Upstream(Context& context, std::unique_ptr<control::Channel> channel,
                   uint64_t incarnation, Handlers handlers)
    : context_(context),
      handlers_(std::move(handlers)),
      ticker_(*context.loop, [this] { Tick(); }),
      catalog_(
          context, [this](v1::Request request) { Send(std::move(request)); },
          handlers_.warn) {
  counted_.emplace(context.counters, telemetry::Counter::kPeers);
  Inlet::Handlers inlet{
      .frame = [this](const v1::Frame& frame) { OnFrame(frame); },
      .broken = [this](const absl::Status& why) { Close(why); },
      .chunk = [this](std::span<const std::byte> bytes) { OnChunk(bytes); }};
  inlet_.emplace(*context.loop, inlet);
  channel_ = std::move(channel);
  channel_->Start(*inlet_);
  inlet.broken = [this](const absl::Status& why) {
    ready_ ? Close(why) : handshake_->OnLinkBroken(why);
  };
  handshake_.emplace(context, *channel_, incarnation, std::move(inlet),
                     [this](auto outcome) { OnHandshake(std::move(outcome)); });
}

void Upstream::OnHandshake(absl::StatusOr<Handshake::Outcome> outcome) {
  if (!outcome.ok()) return CloseSoon(outcome.status());
  failures_ = outcome->failures;
  if (outcome->unusable.ok()) transport_ = outcome->kind;
  if (transport_ && !failures_.empty()) {
    on_fallback_ = context_.metrics.OnFallback(Name(*transport_));
    handlers_.warn(Cat("using ", Name(*transport_), ", since ", failures_));
  }
  ready_ = true;
  window_ = outcome->window;
  for (v1::Request& request : std::exchange(waiting_, {})) {
    if (outcome->unusable.ok() || !request.has_negotiate()) {
      Send(std::move(request));
    }
  }
  catalog_.SetLink(*outcome);
  // A later pull tries the transports again.
  if (!outcome->unusable.ok()) Retire();
}

void Upstream::Send(v1::Request request) {
  if (closed_) return;
  if (!ready_) return waiting_.push_back(std::move(request));
  transport::Link& link =
      request.has_negotiate() ? *channel_ : handshake_->link();
  v1::Frame frame;
  *frame.mutable_request() = std::move(request);
  SendFrame(context_, link, frame);
}

void Upstream::OnFrame(const v1::Frame& frame) {
  if (!frame.has_reply()) return;
  Heard();
  const v1::Reply& reply = frame.reply();
  if (!ready_) return handshake_->OnReply(reply);
  if (reply.id() < kPullIds) {
    if (reply.id() == kNoticeId || reply.id() >= Handshake::kHandshakeIds) {
      catalog_.OnReply(reply);
    }
    return;
  }
  const auto client = clients_.find(reply.id() / kPullIds);
  if (client == clients_.end()) return;
  v1::Reply own = reply;
  own.set_id(reply.id() % kPullIds);
  client->second->OnReply(own);
}

void Upstream::OnChunk(std::span<const std::byte> bytes) {
  const auto chunk = core::Chunk::Parse(bytes);
  if (!chunk.ok()) return CloseSoon(chunk.status());
  if (++received_ - consumed_ > window_) {
    return CloseSoon(absl::DataLossError("it sends chunks without credit"));
  }
  Heard();
  const auto client = clients_.find(chunk->header.id / kPullIds);
  if (client == clients_.end() ||
      client->second->OnChunk(chunk->header.id % kPullIds, *chunk)) {
    Consumed();
  }
}

void Upstream::Consumed() {
  if (4 * (++consumed_ - credited_) < window_) return;
  credited_ = consumed_;
  v1::Request request;
  request.set_credit(credited_);
  Send(std::move(request));
}

void Upstream::Heard() {
  silent_ticks_ = 0;
  if (stalled_) SetStalled(false);
}

void Upstream::Tick() {
  if (closed_) return;
  if (clients_.empty()) {
    // A handshake that nobody waits for any more may never end.
    if (!ready_ || stalled_) Retire();
    silent_ticks_ = 0;
    return;
  }
  // On a common beat, so that many silent peers cost one wake-up.
  const Time due = context_.Now() + kTick * 3 / 2;
  ticker_.Set(due - due.time_since_epoch() % kTick);
  ++silent_ticks_;
  if (!ready_) {
    handshake_->Tick();
  } else if (silent_ticks_ == kTicksToPing) {
    v1::Request request;
    request.set_id(kPingId);
    request.mutable_ping();
    Send(std::move(request));
  }
  if (silent_ticks_ == kTicksToStall) SetStalled(true);
}

void Upstream::SetStalled(bool stalled) {
  stalled_ = stalled;
  ForEachClient([&](Client& client) { client.OnStalled(stalled); });
}

void Upstream::Retire() {
  retired_ = true;
  if (clients_.empty()) CloseSoon(Unavailable("its session was replaced"));
}

void Upstream::CloseSoon(const absl::Status& why) {
  if (closed_) return;
  context_.loop->Post([self = shared_from_this(), why] { self->Close(why); });
}

void Upstream::Close(const absl::Status& why) {
  if (std::exchange(closed_, true)) return;
  const auto self = shared_from_this();
  handlers_.closed(*this);
  ticker_.Cancel();
  handshake_.reset();
  channel_.reset();
  inlet_.reset();
  waiting_.clear();
  counted_.reset();
  on_fallback_.reset();
  catalog_.Clear();
  ForEachClient([&](Client& client) { client.OnLost(why); });
}

void Upstream::ForEachClient(const std::function<void(Client&)>& visit) {
  // Clients come and go meanwhile.
  const uint64_t last = last_client_;
  for (auto next = clients_.begin();
       next != clients_.end() && next->first <= last;) {
    const uint64_t number = next->first;
    visit(*next->second);
    next = clients_.upper_bound(number);
  }
}

}  // namespace kvferry::runtime
