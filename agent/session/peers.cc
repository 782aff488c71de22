#include "agent/session/peers.h"

#include <algorithm>

#include "agent/base/status.h"

namespace kvferry::session {
Peers::~Peers() {
  for (const auto& [id, peer] : std::exchange(peers_, {}))
    peer->Close(absl::CancelledError("this agent was closed"));
}

void Peers::Subscribe(const core::Origin& origin, Subscription& subscription,
                      std::optional<int> place) {
  const std::pair id(std::tuple(origin.address.ToString(), origin.incarnation,
                                core::PlaceOf(origin.pool)),
                     place.value_or(0));
  auto found = peers_.lower_bound(id);
  if (found == peers_.end() ||
      (place ? found->first != id : found->first.first != id.first)) {
    const int64_t limit = environment_.settings.limits.peers;
    const auto evict = [](const auto& entry) {
      return entry.second->idle() && entry.second->Evict();
    };
    if (std::ssize(peers_) >= limit && std::ranges::none_of(peers_, evict)) {
      return subscription.OnLost(
          Exhausted("this agent has reached its limit of ", limit,
                    " peers; raise limits.peers"));
    }
    found = peers_
                .emplace(id, std::make_shared<Peer>(
                                 environment_, triage_, origin, id.second,
                                 [this, id] { peers_.erase(id); }))
                .first;
  }
  found->second->Add(subscription);
}

void Peers::ForgetDestination(uint32_t pool) {
  for (const auto& [id, peer] : peers_) {
    for (const auto& session : peer->sessions()) {
      if (session->ready()) session->pools().ForgetDestination(pool);
    }
  }
}

void Peers::ForEach(
    absl::FunctionRef<void(const std::string&, const Peer&)> visit) const {
  for (const auto& [id, peer] : peers_)
    visit(std::get<std::string>(id.first), *peer);
}

}  // namespace kvferry::session
