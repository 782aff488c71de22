// Starts and ends agents.
#include "kvferry/agent.h"

#include <cstdlib>
#include <set>

#include "agent/base/status.h"
#include "agent/base/thread.h"
#include "agent/runtime/engine.h"

namespace kvferry {
namespace runtime {
namespace {

// Engines that are not closed yet. They are closed at exit, while gRPC and UCX
// still work, and a fork's child keeps its copies here untouched.
class Running {
 public:
  static Running& Get() {
    static Running* const running = [] {
      pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                     [] { Get().mutex_.unlock(); });
      return new Running;
    }();
    return *running;
  }

  void Add(std::shared_ptr<Engine> engine) {
    // After the first engine has started, so before its libraries' own ends.
    [[maybe_unused]] static const int registered =
        std::atexit([] { Get().CloseAll(); });
    const std::lock_guard lock(mutex_);
    engines_.insert(std::move(engine));
  }

  void Close(const std::shared_ptr<Engine>& engine) {
    if (engine->birthplace().forked()) return;
    engine->Close();
    const std::lock_guard lock(mutex_);
    engines_.erase(engine);
  }

 private:
  void CloseAll() {
    std::unique_lock lock(mutex_);
    const auto engines = engines_;
    lock.unlock();
    for (const auto& engine : engines) Close(engine);
  }

  std::mutex mutex_;
  std::set<std::shared_ptr<Engine>> engines_;
};

}  // namespace

AgentState::AgentState(std::shared_ptr<Engine> started)
    : engine(std::move(started)),
      address(engine->address().ToString()),
      listen_address(Address{engine->context().settings.listen.host,
                             engine->context().control->port()}
                         .ToString()) {
  Running::Get().Add(engine);
}

AgentState::~AgentState() {
  if (!engine->context().loop->OnThread()) {
    Running::Get().Close(engine);
    return;
  }
  // The last offer or pull has ended, and the loop cannot wait for itself.
  StartThread("kvferry-close", [engine = engine] {
    Running::Get().Close(engine);
  }).detach();
}

}  // namespace runtime

absl::StatusOr<Agent> Agent::Create(const AgentOptions& options) {
  KVFERRY_RETURN_IF_ERROR(runtime::CheckAgentCanStart());
  KVFERRY_ASSIGN_OR_RETURN(auto settings, runtime::Settings::From(options));
  KVFERRY_ASSIGN_OR_RETURN(auto engine,
                           runtime::Engine::Start(std::move(settings)));
  return Agent(std::make_shared<runtime::AgentState>(std::move(engine)));
}

Agent::Agent(std::shared_ptr<runtime::AgentState> state)
    : state_(std::move(state)) {}

const std::string& Agent::address() const { return state_->address; }

const std::string& Agent::listen_address() const {
  return state_->listen_address;
}

absl::Status Agent::Renew(std::span<const std::string> tickets) const {
  return state_->engine->ForEachTicket(
      tickets, [](runtime::Parts& parts, const core::Ticket& ticket) {
        parts.errands.Renew(ticket);
      });
}

absl::Status Agent::Release(std::span<const std::string> tickets) const {
  return state_->engine->ForEachTicket(
      tickets, [](runtime::Parts& parts, const core::Ticket& ticket) {
        parts.errands.Release(ticket, 0, 0);
      });
}

std::vector<std::variant<Offer, Transfer>> Agent::Finished() const {
  if (state_->engine->birthplace().forked()) return {};
  return state_->engine->completions()->Take();
}

bool Agent::Drain(absl::Duration timeout) const {
  return state_->engine->birthplace().forked() ||
         state_->engine->activity().Drain(runtime::Bounded(timeout));
}

Stats Agent::GetStats() const {
  return state_->engine->context().counters.Snapshot();
}

void Agent::Close() const { runtime::Running::Get().Close(state_->engine); }

std::string_view Version() { return KVFERRY_VERSION; }

}  // namespace kvferry
