#include "agent/session/subscription.h"

#include <utility>

#include "agent/session/peer.h"

namespace kvferry::session {
void Subscription::Leave() {
  if (const auto peer = std::exchange(peer_, nullptr)) peer->Remove(*this);
}

void Subscription::Send(v1::Request request) const {
  if (session_ == nullptr) return;
  request.set_id(number_ * core::kPullIds + request.id());
  session_->Send(std::move(request));
}

}  // namespace kvferry::session
