#include "agent/session/peer.h"

#include <algorithm>
#include <utility>

#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::session {
namespace {

using namespace std::chrono_literals;

// The wait between two dials grows fourfold, to one of these four.
constexpr Duration kFirstBackoff = 16ms;
constexpr Duration kBackoffWhilePullsWait = 200ms;
constexpr Duration kBackoffWhileDown = 1s;
constexpr Duration kBackoffWhileSilent = 4s;
constexpr Duration kBackoffOnFallback = 8s;
// So many dials make it a second.
constexpr int kDialsToSlowDown = 4;
// How long a peer with no connection and no work is remembered.
constexpr Duration kLinger = 30s;
constexpr size_t kMaxHandshakes = 2;
constexpr size_t kMaxWarningsKept = 64;

bool MayPass(const absl::Status& why) {
  return absl::IsUnavailable(why) || absl::IsResourceExhausted(why);
}

}  // namespace

Peer::Peer(Environment& environment, CreditTriage& triage, core::Origin origin,
           int place, std::function<void()> forget)
    : environment_(environment),
      triage_(triage),
      origin_(std::move(origin)),
      place_(place),
      forget_(std::move(forget)),
      timer_(environment.executor, [this] {
        const auto self = shared_from_this();
        idle() && sessions_.empty() ? forget_() : Reconsider();
      }) {}

void Peer::Add(Subscription& subscription) {
  evicted_ = false;
  pulls_wait_ |= current_ == nullptr && !subscription.persistent();
  subscription.peer_ = shared_from_this();
  subscription.number_ = ++last_number_;
  subscriptions_[last_number_] = &subscription;
  Update(subscription);
  Reconsider();
}

void Peer::Remove(Subscription& subscription) {
  subscriptions_.erase(subscription.number_);
  Unbind(subscription);
  if (idle() && sessions_.empty() && !closed_) timer_.SetAfter(kLinger);
}

void Peer::Update() {
  ForEach([this](Subscription& subscription) { Update(subscription); });
  Reconsider();
}

void Peer::Update(Subscription& subscription) {
  const std::shared_ptr<PullerSession>& own = subscription.session_;
  // Its connection may have died without a sign.
  if (own != nullptr && own->silent() && well() &&
      subscription.Restart(/*closed=*/false))
    Unbind(subscription);
  const bool connects = own == nullptr && current_ != nullptr;
  if (connects) (subscription.session_ = current_)->Add(subscription);

  const uint64_t number = subscription.number_;
  const bool silent =
      own != nullptr
          ? own->silent()
          : unreachable_ ||
                std::ranges::any_of(Handshakes(), &PullerSession::silent);
  if (std::exchange(subscription.silent_, silent) != silent)
    subscription.OnSilence();
  if (connects && subscriptions_.contains(number)) subscription.OnConnected();
}

void Peer::Reconsider() {
  if (closed_) return;
  if (well() && !current_->route().may_improve) {
    if (sessions_.size() == 1) return;
    for (PullerSession* handshake : Handshakes()) handshake->Retire();
    return;
  }
  if (idle()) {
    if (sessions_.empty()) timer_.SetAfter(evicted_ ? 0s : kLinger);
    return;
  }
  const std::vector<PullerSession*> handshakes = Handshakes();
  if (!handshakes.empty() && (well() || !handshakes.back()->silent())) return;
  if (const Time due = NextDial(); environment_.Now() < due) {
    // On a fallback, only new work has it try again, so an idle agent sleeps.
    if (!well()) timer_.Set(due);
    return;
  }
  // The older one is left to end, however slow it is.
  if (handshakes.size() == kMaxHandshakes) handshakes.back()->Retire();
  if (!handshakes.empty()) dials_ = std::max(dials_, kDialsToSlowDown - 1);
  Dial();
}

Time Peer::NextDial() const {
  if (dials_ == 0) return Time::min();
  const Duration longest = well() ? kBackoffOnFallback
                           : current_ != nullptr || !Handshakes().empty()
                               ? kBackoffWhileSilent
                           : pulls_wait_ ? kBackoffWhilePullsWait
                                         : kBackoffWhileDown;
  return last_dial_ +
         std::min(kFirstBackoff * (1 << 2 * (std::min(dials_, 8) - 1)),
                  longest);
}

void Peer::ForgetOldDials() {
  if (environment_.Now() > last_dial_ + kBackoffWhileDown) dials_ = 0;
}

void Peer::Dial() {
  ++dials_;
  pulls_wait_ = false;
  last_dial_ = environment_.Now();
  auto channel = environment_.network.Dial(origin_.address);
  if (!channel.ok()) {
    OnDialFailed(channel.status());
    return Update();
  }
  // Every session has closed by the time that this object goes.
  PullerSession::Handlers handlers{
      .ready = [this](PullerSession& session) { OnReady(session); },
      .silence =
          [this] {
            if (current_ != nullptr && Handshakes().empty()) ForgetOldDials();
            Update();
          },
      .closed = [this](PullerSession& session,
                       const auto& why) { OnClosed(session, why); },
      .warn = [this](const std::string& message) { Warn(message); }};
  sessions_.push_back(std::make_shared<PullerSession>(
      environment_, triage_, *std::move(channel),
      Target{origin_.address, origin_.incarnation, core::PlaceOf(origin_.pool),
             place_, well()},
      std::move(handlers)));
}

void Peer::OnReady(PullerSession& session) {
  if (session.retired()) return;
  const transport::Route& route = session.route();
  if (well() && !route.BetterThan(current_->route())) return session.Retire();

  for (PullerSession* other : Handshakes()) other->Retire();
  if (current_ != nullptr) current_->Retire();
  current_ = session.shared_from_this();
  unreachable_ = false;
  on_fallback_.reset();
  if (route.link && !route.failures.empty()) {
    on_fallback_ = environment_.metrics.OnFallback(Name(*route.link));
    Warn(Cat("using ", Name(*route.link), ", since ", route.Failures()));
  }
  if (route.may_improve && route.unusable.ok())
    dials_ = std::max(dials_, kDialsToSlowDown);
  ForEach([this](Subscription& subscription) { Update(subscription); });
  // Those who waited have their answer, and a later pull tries again.
  if (!route.unusable.ok()) std::exchange(current_, nullptr)->Retire();
}

void Peer::OnClosed(PullerSession& session, const absl::Status& why) {
  const auto self = shared_from_this();
  std::erase_if(sessions_,
                [&](const auto& one) { return one.get() == &session; });
  if (current_.get() == &session) {
    current_.reset();
    on_fallback_.reset();
    unreachable_ = true;
    ForgetOldDials();
  }
  // A connection that broke while it was idle shows that only now, so each
  // subscription may have one more.
  ForEach([&](Subscription& subscription) {
    if (subscription.session_.get() != &session) return;
    const bool again = subscription.persistent() ||
                       !std::exchange(subscription.redialled_, true);
    again&& MayPass(why) && subscription.Restart(/*closed=*/true)
        ? Unbind(subscription)
        : Lose(subscription, why);
  });
  if (!session.ready() && !session.retired()) OnDialFailed(why);
  Update();
}

void Peer::OnDialFailed(const absl::Status& why) {
  if (well()) return;
  if (!MayPass(why)) {
    // It has restarted, say, so its other connections are dead too.
    for (PullerSession* other : Handshakes()) other->Retire();
    if (const auto dead = std::exchange(current_, nullptr)) dead->Retire();
    on_fallback_.reset();
  }
  unreachable_ = true;
  if (current_ != nullptr || !Handshakes().empty()) return;
  ForEach([&](Subscription& subscription) {
    if (!MayPass(why) ||
        (subscription.session_ == nullptr && !subscription.persistent()))
      Lose(subscription, why);
  });
}

bool Peer::Evict() {
  if (std::exchange(evicted_, true)) return false;
  current_.reset();
  on_fallback_.reset();
  for (const auto& session : sessions_) session->Retire();
  Reconsider();
  return true;
}

void Peer::Close(const absl::Status& why) {
  closed_ = true;
  timer_.Cancel();
  ForEach([&](Subscription& subscription) { Lose(subscription, why); });
  while (!sessions_.empty()) sessions_.back()->Close(why);
}

const char* Peer::BrokenInvariant() const {
  if (Handshakes().size() > kMaxHandshakes)
    return "a peer has at most two handshakes";
  for (const auto& session : sessions_) {
    if (session->ready() && !session->retired() && session != current_)
      return "a peer has one session for new work";
  }
  const bool waiting = std::ranges::any_of(
      subscriptions_,
      [](const auto& entry) { return entry.second->session_ == nullptr; });
  if (waiting && current_ != nullptr)
    return "work waits only while there is no session";
  if (waiting && Handshakes().empty() && !timer_.set())
    return "a dial is under way or due while work waits";
  return nullptr;
}

std::vector<PullerSession*> Peer::Handshakes() const {
  std::vector<PullerSession*> handshakes;
  for (const auto& session : sessions_) {
    if (!session->ready() && !session->retired())
      handshakes.push_back(session.get());
  }
  return handshakes;
}

void Peer::Unbind(Subscription& subscription) {
  if (const auto session = std::exchange(subscription.session_, nullptr))
    session->Remove(subscription);
}

void Peer::Lose(Subscription& subscription, const absl::Status& why) {
  subscription.Leave();
  subscription.OnLost(why);
}

void Peer::ForEach(const std::function<void(Subscription&)>& visit) {
  // They come and go meanwhile.
  const uint64_t last = last_number_;
  for (auto next = subscriptions_.begin();
       next != subscriptions_.end() && next->first <= last;) {
    const uint64_t number = next->first;
    visit(*next->second);
    next = subscriptions_.upper_bound(number);
  }
}

void Peer::Warn(const std::string& message) {
  if (warned_.size() == kMaxWarningsKept) warned_.clear();
  if (!warned_.insert(message).second) return;
  telemetry::Log(telemetry::Level::kWarning, "peer ",
                 origin_.address.ToString(), ": ", message);
}

}  // namespace kvferry::session
