// The sources that an agent has dealings with.
#ifndef KVFERRY_AGENT_SESSION_PEERS_H_
#define KVFERRY_AGENT_SESSION_PEERS_H_

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "agent/session/peer.h"

namespace kvferry::session {

// A peer is an address and an incarnation, so a restarted agent is simply a new
// peer. For the executor's thread.
class Peers {
 public:
  explicit Peers(Environment& environment)
      : environment_(environment), triage_(environment.executor) {}
  ~Peers();

  // It may call the subscription before it returns.
  void Subscribe(const core::Origin& origin, Subscription& subscription);

  void ForgetDestination(uint32_t pool);

  // With each peer's address.
  void ForEach(
      absl::FunctionRef<void(const std::string&, const Peer&)> visit) const;

 private:
  Environment& environment_;
  CreditTriage triage_;
  std::map<std::pair<std::string, uint64_t>, std::shared_ptr<Peer>> peers_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PEERS_H_
