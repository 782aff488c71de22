// The sources that an agent has dealings with.
#ifndef KVFERRY_AGENT_SESSION_PEERS_H_
#define KVFERRY_AGENT_SESSION_PEERS_H_

#include <map>
#include <memory>
#include <string>
#include <utility>

#include <optional>
#include <tuple>
#include "absl/functional/function_ref.h"
#include "agent/session/peer.h"

namespace kvferry::session {

// A peer is an address and an incarnation, so a restarted agent is simply a new
// peer. So is each pair of GPUs, which has its own NICs. For the executor's
// thread.
class Peers {
 public:
  explicit Peers(Environment& environment)
      : environment_(environment), triage_(environment.executor) {}
  ~Peers();

  // It may call the subscription before it returns. `place` is that of the pool
  // here, if there is one.
  void Subscribe(const core::Origin& origin, Subscription& subscription,
                 std::optional<int> place = {});

  void ForgetDestination(uint32_t pool);

  // With each peer's address.
  void ForEach(
      absl::FunctionRef<void(const std::string&, const Peer&)> visit) const;

 private:
  Environment& environment_;
  CreditTriage triage_;
  // With the places there and here.
  std::map<std::pair<std::tuple<std::string, uint64_t, int>, int>,
           std::shared_ptr<Peer>>
      peers_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PEERS_H_
