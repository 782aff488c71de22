#include "agent/runtime/trial.h"

#include "agent/runtime/engine.h"

namespace kvferry::runtime {
namespace {

// For the loop's thread, but for `verdict`.
class Trial final : private Upstream::Client {
 public:
  void Start(Peers& peers, const core::Origin& origin) {
    auto session = peers.Get(origin);
    if (!session.ok()) return OnLost(session.status());
    seat_.emplace(*std::move(session), static_cast<Client&>(*this));
    v1::Request request;
    request.mutable_ping();
    seat_->Send(std::move(request));
  }

  void Stop() { seat_.reset(); }

  Latch<absl::Status> verdict;

 private:
  void OnReply(const v1::Reply& /*reply*/) override {
    const Upstream& session = seat_->session();
    verdict.Set(session.transport() ? absl::OkStatus()
                : session.failures().empty()
                    ? Refused("the two sides cannot both use it")
                    : Refused(session.failures()));
  }

  void OnLost(const absl::Status& why) override { verdict.Set(why); }

  std::optional<Upstream::Seat> seat_;
};

}  // namespace

absl::Status TrySession(const AgentOptions& options, const Address& peer,
                        uint64_t incarnation, Duration timeout) {
  KVFERRY_ASSIGN_OR_RETURN(Settings settings, Settings::From(options));
  KVFERRY_ASSIGN_OR_RETURN(const auto engine,
                           Engine::Start(std::move(settings)));
  Trial trial;
  engine->Post(
      [&](Parts& parts) { trial.Start(parts.peers, {peer, incarnation}); });
  const std::optional<absl::Status> verdict = trial.verdict.WaitFor(timeout);
  engine->Post([&](Parts&) { trial.Stop(); });
  engine->Close();
  return verdict.value_or(absl::DeadlineExceededError(
      Cat("the peer has not answered within ", Seconds(timeout), " s")));
}

}  // namespace kvferry::runtime
