#include "agent/runtime/peers.h"

#include "agent/base/status.h"
#include "agent/telemetry/log.h"

namespace kvferry::runtime {
namespace {

// Stalled sessions that are kept for one peer, in case it wakes.
constexpr size_t kMaxSessionsPerPeer = 16;
constexpr size_t kMaxWarningsKept = 4096;

}  // namespace

Peers::~Peers() {
  for (const auto& session : All()) {
    session->Close(absl::CancelledError("this agent was closed"));
  }
}

absl::StatusOr<std::shared_ptr<Upstream>> Peers::Get(
    const core::Origin& origin) {
  const Id id(origin.address.ToString(), origin.incarnation);
  if (const auto found = sessions_.find(id); found != sessions_.end()) {
    std::shared_ptr<Upstream> current = found->second.back();
    if (!current->stalled() && !current->retired()) return current;
    current->Retire();
    if (found->second.size() >= kMaxSessionsPerPeer) {
      found->second[found->second.size() - kMaxSessionsPerPeer]->CloseSoon(
          Unavailable("it has been silent for too long"));
    }
  } else if (sessions_.size() >= context_.settings.limits.peers &&
             !MakeRoom()) {
    return Exhausted("this agent has reached its limit of ",
                     context_.settings.limits.peers,
                     " peers; raise limits.peers");
  }
  KVFERRY_ASSIGN_OR_RETURN(auto channel,
                           context_.control->Dial(origin.address));
  Upstream::Handlers handlers{
      .warn = [this, id](const std::string& message) { Warn(id, message); },
      .closed =
          [this, id](Upstream& closed) {
            auto& list = sessions_.at(id);
            std::erase_if(list,
                          [&](auto& one) { return one.get() == &closed; });
            if (list.empty()) sessions_.erase(id);
          }};
  return sessions_[id].emplace_back(std::make_shared<Upstream>(
      context_, std::move(channel), origin.incarnation, std::move(handlers)));
}

bool Peers::MakeRoom() {
  for (const auto& [id, list] : sessions_) {
    if (list.back()->idle() && !list.back()->retired()) {
      list.back()->Retire();
      return true;
    }
  }
  return false;
}

void Peers::ForgetDestination(uint32_t pool) {
  for (const auto& session : All()) session->catalog().ForgetDestination(pool);
}

void Peers::ForEach(
    absl::FunctionRef<void(const std::string&, Upstream&)> visit) const {
  for (const auto& [id, list] : sessions_) {
    for (const auto& session : list) visit(id.first, *session);
  }
}

void Peers::Warn(const Id& id, const std::string& message) {
  if (warned_.size() == kMaxWarningsKept) warned_.clear();
  if (warned_.emplace(id, message).second) {
    telemetry::Log(telemetry::Level::kWarning, "peer ", id.first, ": ",
                   message);
  }
}

std::vector<std::shared_ptr<Upstream>> Peers::All() const {
  std::vector<std::shared_ptr<Upstream>> all;
  for (const auto& [id, list] : sessions_) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

}  // namespace kvferry::runtime
