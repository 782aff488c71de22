// Starts and ends embedded agents.
#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "agent/api/tickets.h"
#include "agent/base/refusal.h"
#include "agent/base/shortage.h"
#include "agent/base/thread.h"
#include "agent/local/backend.h"
#include "agent/local/local_agent.h"

namespace kvferry::local {
namespace {

// Agents that are not closed yet. They are closed at exit, while gRPC, UCX and
// OpenSSL still work, and a fork's child keeps its copies here untouched.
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

  void Add(std::shared_ptr<LocalAgent> local) {
    // After the first agent has started, so before its libraries' own ends.
    [[maybe_unused]] static const int registered = [] {
      // Or it would start with the first ticket, and so end before the agents.
      OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS, nullptr);
      return std::atexit([] { Get().CloseAll(); });
    }();
    const std::lock_guard lock(mutex_);
    agents_.insert(std::move(local));
  }

  void Close(const std::shared_ptr<LocalAgent>& local) {
    if (local->fork_guard().forked()) return;
    local->Close();
    const std::lock_guard lock(mutex_);
    agents_.erase(local);
  }

 private:
  void CloseAll() {
    std::unique_lock lock(mutex_);
    const auto agents = agents_;
    lock.unlock();
    for (const auto& local : agents) Close(local);
  }

  std::mutex mutex_;
  std::set<std::shared_ptr<LocalAgent>> agents_;
};

// Posts `visit` for each ticket that is valid, and returns the first error.
absl::Status ForEachTicket(
    LocalAgent& local, api::Tickets texts,
    std::function<void(LoopState&, const core::Ticket&)> visit) {
  KVFERRY_RETURN_IF_ERROR(local.admission().CheckOpen());
  api::Sifted sifted = api::SiftTickets(texts, local.settings().dial);
  local.Post([tickets = std::move(sifted.tickets),
              visit = std::move(visit)](LoopState& state) {
    for (const core::Ticket& ticket : tickets) visit(state, ticket);
  });
  return sifted.status;
}

}  // namespace

absl::StatusOr<std::shared_ptr<LocalBackend>> LocalBackend::Start(
    const AgentOptions& options) {
  KVFERRY_RETURN_IF_ERROR(api::CheckAgentCanStart());
  KVFERRY_ASSIGN_OR_RETURN(auto settings, config::Settings::From(options));
  KVFERRY_ASSIGN_OR_RETURN(auto local, LocalAgent::Start(std::move(settings)));
  return std::make_shared<LocalBackend>(std::move(local));
}

LocalBackend::LocalBackend(std::shared_ptr<LocalAgent> local)
    : local_(std::move(local)),
      address_(local_->address().ToString()),
      listen_address_(Address{local_->settings().listen.host,
                              local_->network().control().port()}
                          .ToString()) {
  Running::Get().Add(local_);
}

LocalBackend::~LocalBackend() {
  if (!local_->loop().OnThread()) {
    Running::Get().Close(local_);
    return;
  }
  // The last offer or pull has ended, and the loop cannot wait for itself.
  // With no thread to be had, the agent stays open until the process exits.
  UnlessShort([this] {
    StartThread("kvferry-close", [local = local_] {
      Running::Get().Close(local);
    }).detach();
    return absl::OkStatus();
  }).IgnoreError();
}

const api::ForkGuard& LocalBackend::fork_guard() const {
  return local_->fork_guard();
}

api::Admission& LocalBackend::admission() { return local_->admission(); }

const std::shared_ptr<api::Completions>& LocalBackend::completions() {
  return local_->completions();
}

absl::Status LocalBackend::Renew(api::Tickets tickets) {
  return ForEachTicket(*local_, tickets,
                       [](LoopState& state, const core::Ticket& ticket) {
                         state.requests.Renew(ticket);
                       });
}

absl::Status LocalBackend::Release(api::Tickets tickets, int rank, int ranks) {
  return ForEachTicket(
      *local_, tickets,
      [rank, ranks](LoopState& state, const core::Ticket& ticket) {
        state.requests.Release(ticket, rank, ranks);
      });
}

absl::StatusOr<std::string> LocalBackend::Lookup(
    const std::string& address, const std::string& label, Duration timeout,
    const Interrupted& interrupted) {
  KVFERRY_ASSIGN_OR_RETURN(const Address peer, Address::Parse(address));
  KVFERRY_RETURN_IF_ERROR(CheckPeer(peer));
  v1::LookupRequest request;
  request.set_label(label);
  const auto answer =
      transport::Query(peer, local_->settings().tls, transport::kLookupMethod,
                       timeout, request.SerializeAsString(), interrupted);
  v1::LookupReply reply;
  absl::Status status = answer.status();
  if (status.ok() && !(reply.ParseFromString(*answer) &&
                       core::Issuer::Parse(reply.issuer()).ok())) {
    status = absl::DataLossError("LookupReply.issuer is no issuer");
  }
  KVFERRY_RETURN_IF_ERROR(Annotate(Cat("peer ", peer.ToString()), status));
  return reply.issuer();
}

absl::Status LocalBackend::CheckPeer(const Address& peer) const {
  return local_->settings().dial.Check(peer);
}

Engines& LocalBackend::engines() { return local_->engines(); }

void LocalBackend::Unpublish(uint32_t pool) { local_->labels().Remove(pool); }

const std::string& LocalBackend::http_address() const {
  return local_->http_address();
}

std::string LocalBackend::Metrics() { return local_->Metrics(); }

Stats LocalBackend::GetStats() { return local_->counters().Snapshot(); }

void LocalBackend::CountRefusal(std::string_view reason) {
  // The last is for any other.
  const auto known =
      std::find(kRefusalNames.begin(), kRefusalNames.end() - 1, reason);
  local_->metrics().OnRefusal(
      RefusedFor(static_cast<Refusal>(known - kRefusalNames.begin())));
}

void LocalBackend::Close() { Running::Get().Close(local_); }

}  // namespace kvferry::local
