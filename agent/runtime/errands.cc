#include "agent/runtime/errands.h"

#include <algorithm>
#include <optional>

#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::runtime {
namespace {

using namespace std::chrono_literals;

// The default lease. After that, the lease itself frees the pages.
constexpr Duration kPersistence = 30s;
constexpr Duration kFirstRetry = 250ms;
constexpr Duration kLongestRetry = 2s;
// Doubles each time, so that a slow handshake gets to its end.
constexpr Duration kFirstPatience = 1s;
constexpr Duration kLongestPatience = 4s;
constexpr size_t kMaxErrands = 1 << 18;

}  // namespace

class Errands::Errand final : public Upstream::Client {
 public:
  Errand(Errands& owner, uint64_t id, core::Origin origin, v1::Request request,
         Duration timeout, Done done)
      : owner_(owner),
        id_(id),
        origin_(std::move(origin)),
        request_(std::move(request)),
        deadline_(owner.context_.Now() + timeout),
        done_(std::move(done)),
        timer_(*owner.context_.loop, [this] { Try(); }) {}

  bool hopeful() const { return seat_ && !seat_->session().stalled(); }

  void Try() {
    if (owner_.context_.Now() >= deadline_) {
      return Finish(absl::DeadlineExceededError("it has not answered in time"));
    }
    if (!hopeful()) {
      seat_.reset();
      auto session = owner_.peers_.Get(origin_);
      if (!session.ok()) return OnLost(session.status());
      seat_.emplace(*std::move(session), *this);
      seat_->Send(request_);
    }
    TryAfter(
        std::exchange(patience_, std::min(2 * patience_, kLongestPatience)));
  }

  void OnReply(const v1::Reply& reply) override {
    Finish(core::StatusOf(reply));
  }

  void OnStalled(bool stalled) override {
    if (stalled && owner_.flushing_) Finish(Unavailable("it is silent"));
  }

  void OnLost(const absl::Status& why) override {
    const bool passing =
        absl::IsUnavailable(why) || absl::IsResourceExhausted(why);
    if (!passing || done_ || owner_.flushing_) return Finish(why);
    seat_.reset();
    TryAfter(std::exchange(retry_, std::min(2 * retry_, kLongestRetry)));
  }

  // Destroys this errand.
  void Finish(const absl::Status& status) {
    if (done_ || !status.ok()) {
      const absl::Status named =
          Annotate(Cat("peer ", origin_.address.ToString()), status);
      if (done_) {
        done_(named);
      } else {
        // Any other failure means that the offer is gone, or soon will be.
        telemetry::Log(absl::IsResourceExhausted(status)
                           ? telemetry::Level::kWarning
                           : telemetry::Level::kInfo,
                       "a release or renewal was dropped: ", named.message());
      }
    }
    owner_.Remove(id_);
  }

 private:
  void TryAfter(Duration delay) {
    // On a common beat, so that the errands for a dead peer share one dial.
    const Time due = owner_.context_.Now() + delay;
    timer_.Set(std::min(
        deadline_, due - due.time_since_epoch() % kFirstRetry + kFirstRetry));
  }

  Errands& owner_;
  const uint64_t id_;
  const core::Origin origin_;
  const v1::Request request_;
  const Time deadline_;
  const Done done_;
  Duration retry_ = kFirstRetry;
  Duration patience_ = kFirstPatience;
  Loop::Timer timer_;
  std::optional<Upstream::Seat> seat_;
};

Errands::Errands(Context& context, Peers& peers)
    : context_(context), peers_(peers) {}

Errands::~Errands() {
  while (!errands_.empty()) {
    errands_.begin()->second->Finish(
        absl::CancelledError("this agent was closed"));
  }
}

void Errands::Release(const core::Ticket& ticket, int rank, int ranks) {
  v1::Request request;
  request.mutable_release()->set_rank(rank);
  request.mutable_release()->set_ranks(ranks);
  Start(ticket, std::move(request), kPersistence, nullptr);
}

void Errands::Renew(const core::Ticket& ticket) {
  v1::Request request;
  request.mutable_renew();
  Start(ticket, std::move(request), kPersistence, nullptr);
}

void Errands::Confirm(const core::Ticket& ticket, uint64_t serial,
                      Duration timeout, Done done) {
  v1::Request request;
  request.mutable_confirm()->set_serial(serial);
  Start(ticket, std::move(request), timeout, std::move(done));
}

void Errands::Start(const core::Ticket& ticket, v1::Request request,
                    Duration timeout, Done done) {
  *request.mutable_offer() = core::RefOf(ticket);
  const uint64_t id = ++last_id_;
  Errand& errand = *(errands_[id] = std::make_unique<Errand>(
                         *this, id, ticket.origin, std::move(request), timeout,
                         std::move(done)));
  if (errands_.size() > kMaxErrands) {
    return errand.Finish(Exhausted("the limit of ", kMaxErrands,
                                   " unanswered requests is reached"));
  }
  errand.Try();
}

void Errands::Flush(std::function<void()> flushed) {
  flushing_ = true;
  std::vector<Errand*> hopeless;
  for (const auto& [id, errand] : errands_) {
    if (!errand->hopeful()) hopeless.push_back(errand.get());
  }
  for (Errand* errand : hopeless) errand->Finish(Unavailable("it is lost"));
  if (errands_.empty()) return flushed();
  flushed_ = std::move(flushed);
}

void Errands::Remove(uint64_t id) {
  errands_.erase(id);
  if (errands_.empty() && flushed_) std::exchange(flushed_, nullptr)();
}

}  // namespace kvferry::runtime
