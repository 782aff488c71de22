// The sessions that an agent has dialled.
#ifndef KVFERRY_AGENT_RUNTIME_PEERS_H_
#define KVFERRY_AGENT_RUNTIME_PEERS_H_

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/runtime/upstream.h"

namespace kvferry::runtime {

// A peer is an address and an incarnation, so a restarted agent is simply a new
// peer. For the loop's thread.
class Peers {
 public:
  explicit Peers(Context& context) : context_(context) {}
  ~Peers();

  // The session for new work. One that has stalled may have lost its connection
  // without a sign, so it is left to its clients and a new one is dialled.
  absl::StatusOr<std::shared_ptr<Upstream>> Get(const core::Origin& origin);

  void ForgetDestination(uint32_t pool);

  // Visits each session, with its peer's address.
  void ForEach(
      absl::FunctionRef<void(const std::string&, Upstream&)> visit) const;

 private:
  using Id = std::pair<std::string, uint64_t>;

  bool MakeRoom();
  void Warn(const Id& id, const std::string& message);
  std::vector<std::shared_ptr<Upstream>> All() const;

  Context& context_;
  // The last of each peer's is the current one.
  std::map<Id, std::vector<std::shared_ptr<Upstream>>> sessions_;
  std::set<std::pair<Id, std::string>> warned_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_PEERS_H_
