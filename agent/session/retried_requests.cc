#include "agent/session/retried_requests.h"

#include <utility>
#include <vector>

#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::session {
namespace {

// The default lease. After that, the lease itself frees the pages.
constexpr std::chrono::seconds kPersistence{30};
// For room among this agent's own peers.
constexpr std::chrono::seconds kRoomAgainAfter{1};
constexpr size_t kMaxRequests = 1 << 18;

}  // namespace

class RetriedRequests::Request final : public Subscription {
 public:
  Request(RetriedRequests& owner, uint64_t id, core::Origin origin,
          v1::Request request, Duration timeout, Done done)
      : owner_(owner),
        id_(id),
        origin_(std::move(origin)),
        request_(std::move(request)),
        deadline_(owner.environment_.Now() + timeout),
        done_(std::move(done)),
        timer_(owner.environment_.executor, [this] { Start(); }) {}

  void Start() {
    if (owner_.environment_.Now() >= deadline_) {
      return Finish(absl::DeadlineExceededError("it has not answered in time"));
    }
    timer_.Set(deadline_);
    owner_.peers_.Subscribe(origin_, *this);
  }

  // Destroys this request.
  void Finish(const absl::Status& status) {
    const absl::Status named =
        status.ok()
            ? status
            : Annotate(Cat("peer ", origin_.address.ToString()), status);
    if (done_) {
      done_(named);
    } else if (!status.ok()) {
      // Any other failure means that the offer is gone, or soon will be.
      telemetry::Log(absl::IsResourceExhausted(status)
                         ? telemetry::Level::kWarning
                         : telemetry::Level::kInfo,
                     "a release or renewal was dropped: ", named.message());
    }
    owner_.Remove(id_);
  }

 private:
  void OnConnected() override { Send(request_); }
  void OnReply(const v1::Reply& reply) override {
    Finish(core::StatusOf(reply));
  }
  bool Restart(bool /*closed*/) override { return true; }
  bool persistent() const override { return !done_ && !owner_.flushing_; }

  void OnSilence() override {
    if (silent() && owner_.flushing_) Finish(Unavailable("it is silent"));
  }

  void OnLost(const absl::Status& why) override {
    if (!persistent() || !absl::IsResourceExhausted(why)) return Finish(why);
    timer_.SetBy(owner_.environment_.Now() + kRoomAgainAfter);
  }

  RetriedRequests& owner_;
  const uint64_t id_;
  const core::Origin origin_;
  const v1::Request request_;
  const Time deadline_;
  const Done done_;
  Executor::Timer timer_;
};

RetriedRequests::RetriedRequests(Environment& environment, Peers& peers)
    : environment_(environment), peers_(peers) {}

RetriedRequests::~RetriedRequests() {
  while (!requests_.empty())
    requests_.begin()->second->Finish(
        absl::CancelledError("this agent was closed"));
}

void RetriedRequests::Release(const core::Ticket& ticket, int rank, int ranks,
                              bool succeeded) {
  v1::Request request;
  request.mutable_release()->set_succeeded(succeeded);
  request.mutable_release()->set_rank(rank);
  request.mutable_release()->set_ranks(ranks);
  Start(ticket, std::move(request), kPersistence, nullptr);
}

void RetriedRequests::Claim(const core::Ticket& ticket, int rank, int ranks) {
  v1::Request request;
  request.mutable_claim()->set_rank(rank);
  request.mutable_claim()->set_ranks(ranks);
  Start(ticket, std::move(request), kPersistence, nullptr);
}

void RetriedRequests::Renew(const core::Ticket& ticket) {
  v1::Request request;
  request.mutable_renew();
  Start(ticket, std::move(request), kPersistence, nullptr);
}

void RetriedRequests::Confirm(const core::Ticket& ticket, uint64_t serial,
                              Duration timeout, Done done) {
  v1::Request request;
  request.mutable_confirm()->set_serial(serial);
  Start(ticket, std::move(request), timeout, std::move(done));
}

void RetriedRequests::Start(const core::Ticket& ticket, v1::Request request,
                            Duration timeout, Done done) {
  *request.mutable_offer() = core::RefOf(ticket);
  const uint64_t id = ++last_id_;
  Request& added = *(requests_[id] = std::make_unique<Request>(
                         *this, id, ticket.origin, std::move(request), timeout,
                         std::move(done)));
  if (requests_.size() <= kMaxRequests) return added.Start();
  added.Finish(Exhausted("the limit of ", kMaxRequests,
                         " unanswered requests is reached"));
}

void RetriedRequests::Flush(std::function<void()> flushed) {
  flushing_ = true;
  std::vector<Request*> hopeless;
  for (const auto& [id, request] : requests_) {
    if (request->silent()) hopeless.push_back(request.get());
  }
  for (Request* request : hopeless) request->Finish(Unavailable("it is lost"));
  if (requests_.empty()) return flushed();
  flushed_ = std::move(flushed);
}

void RetriedRequests::Remove(uint64_t id) {
  requests_.erase(id);
  if (requests_.empty() && flushed_) std::exchange(flushed_, nullptr)();
}

}  // namespace kvferry::session
