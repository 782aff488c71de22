#include "agent/local/try_session.h"

#include "agent/base/status.h"
#include "agent/local/local_agent.h"

namespace kvferry::local {
namespace {

// For the loop's thread, but for `verdict`.
class Probe final : public session::Subscription {
 public:
  Latch<absl::Status> verdict;

 private:
  void OnConnected() override {
    const auto why = transport::WhyNoTransport(session()->route().unusable);
    verdict.Set(why ? Refused(*why) : absl::OkStatus());
  }
  void OnReply(const v1::Reply& /*reply*/) override {}
  void OnLost(const absl::Status& why) override { verdict.Set(why); }
  bool Restart(bool /*closed*/) override { return true; }
};

}  // namespace

absl::Status TrySession(const AgentOptions& options, const Address& peer,
                        uint64_t incarnation, Duration timeout) {
  KVFERRY_ASSIGN_OR_RETURN(config::Settings settings,
                           config::Settings::From(options));
  KVFERRY_ASSIGN_OR_RETURN(const auto local,
                           LocalAgent::Start(std::move(settings)));
  Probe probe;
  local->Post([&](LoopState& state) {
    state.peers.Subscribe({peer, incarnation}, probe);
  });
  const std::optional<absl::Status> verdict = probe.verdict.WaitFor(timeout);
  local->Post([&](LoopState&) { probe.Leave(); });
  local->Close();
  return verdict.value_or(absl::DeadlineExceededError(
      Cat("the peer has not answered within ", Seconds(timeout), " s")));
}

}  // namespace kvferry::local
