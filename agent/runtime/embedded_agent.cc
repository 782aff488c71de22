// Starts and ends embedded agents.
#include <algorithm>
#include <cstdlib>
#include <set>

#include "agent/base/refusal.h"
#include "agent/base/shortage.h"
#include "agent/base/thread.h"
#include "agent/runtime/embedded.h"
#include "agent/runtime/engine.h"
#include "agent/runtime/tickets.h"

namespace kvferry::runtime {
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

// Posts `visit` for each ticket that is valid, and returns the first error.
absl::Status ForEachTicket(
    Engine& engine, Tickets texts,
    std::function<void(Parts&, const core::Ticket&)> visit) {
  KVFERRY_RETURN_IF_ERROR(engine.activity().CheckOpen());
  Sifted sifted = SiftTickets(texts, engine.context().settings.dial);
  engine.Post([tickets = std::move(sifted.tickets),
               visit = std::move(visit)](Parts& parts) {
    for (const core::Ticket& ticket : tickets) visit(parts, ticket);
  });
  return sifted.status;
}

}  // namespace

absl::StatusOr<std::shared_ptr<EmbeddedAgent>> EmbeddedAgent::Start(
    const AgentOptions& options) {
  KVFERRY_RETURN_IF_ERROR(CheckAgentCanStart());
  KVFERRY_ASSIGN_OR_RETURN(auto settings, Settings::From(options));
  KVFERRY_ASSIGN_OR_RETURN(auto engine, Engine::Start(std::move(settings)));
  return std::make_shared<EmbeddedAgent>(std::move(engine));
}

EmbeddedAgent::EmbeddedAgent(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)),
      address_(engine_->address().ToString()),
      listen_address_(Address{engine_->context().settings.listen.host,
                              engine_->context().control->port()}
                          .ToString()) {
  Running::Get().Add(engine_);
}

EmbeddedAgent::~EmbeddedAgent() {
  if (!engine_->context().loop->OnThread()) {
    Running::Get().Close(engine_);
    return;
  }
  // The last offer or pull has ended, and the loop cannot wait for itself.
  // With no thread to be had, the agent stays open until the process exits.
  UnlessShort([this] {
    StartThread("kvferry-close", [engine = engine_] {
      Running::Get().Close(engine);
    }).detach();
    return absl::OkStatus();
  }).IgnoreError();
}

const Birthplace& EmbeddedAgent::birthplace() const {
  return engine_->birthplace();
}

Activity& EmbeddedAgent::activity() { return engine_->activity(); }

const std::shared_ptr<Completions>& EmbeddedAgent::completions() {
  return engine_->completions();
}

absl::Status EmbeddedAgent::Renew(Tickets tickets) {
  return ForEachTicket(*engine_, tickets,
                       [](Parts& parts, const core::Ticket& ticket) {
                         parts.errands.Renew(ticket);
                       });
}

absl::Status EmbeddedAgent::Release(Tickets tickets, int rank, int ranks) {
  return ForEachTicket(*engine_, tickets,
                       [rank, ranks](Parts& parts, const core::Ticket& ticket) {
                         parts.errands.Release(ticket, rank, ranks);
                       });
}

const std::string& EmbeddedAgent::http_address() const {
  return engine_->http_address();
}

std::string EmbeddedAgent::Metrics() { return engine_->Metrics(); }

Stats EmbeddedAgent::GetStats() {
  return engine_->context().counters.Snapshot();
}

void EmbeddedAgent::CountRefusal(std::string_view reason) {
  // The last is for any other.
  const auto known =
      std::find(kRefusalNames.begin(), kRefusalNames.end() - 1, reason);
  engine_->context().metrics.OnRefusal(
      RefusedFor(static_cast<Refusal>(known - kRefusalNames.begin())));
}

void EmbeddedAgent::Close() { Running::Get().Close(engine_); }

}  // namespace kvferry::runtime
