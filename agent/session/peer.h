// A source, for as long as this agent has dealings with it.
#ifndef KVFERRY_AGENT_SESSION_PEER_H_
#define KVFERRY_AGENT_SESSION_PEER_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "agent/core/ticket.h"
#include "agent/session/puller_session.h"

namespace kvferry::session {

// It outlives its connections, and alone decides when to dial: while it has no
// session, while that is silent, and now and then while that is on a fallback.
// All who wait share one backoff. At most two handshakes are under way, and the
// first to end is adopted. A silent session, with its plans, is kept until
// then.
//
// For the executor's thread.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  // `forget` runs once nothing of it has been needed for a while.
  Peer(Environment& environment, CreditTriage& triage, core::Origin origin,
       int place, std::function<void()> forget);

  void Add(Subscription& subscription);
  void Remove(Subscription& subscription);

  bool idle() const { return subscriptions_.empty(); }
  const std::vector<std::shared_ptr<PullerSession>>& sessions() const {
    return sessions_;
  }

  // For one that is idle, to make room for another. False if that is under way.
  bool Evict();
  // Ends every session and subscription.
  void Close(const absl::Status& why);

  // The first of its invariants that does not hold, or null.
  const char* BrokenInvariant() const;

 private:
  void OnReady(PullerSession& session);
  void OnClosed(PullerSession& session, const absl::Status& why);
  void OnDialFailed(const absl::Status& why);

  // Brings each subscription up to date with the sessions, then reconsiders.
  void Update();
  void Update(Subscription& subscription);
  void Reconsider();
  void Dial();

  bool well() const { return current_ != nullptr && !current_->silent(); }
  std::vector<PullerSession*> Handshakes() const;
  Time NextDial() const;
  void ForgetOldDials();
  void Unbind(Subscription& subscription);
  void Lose(Subscription& subscription, const absl::Status& why);
  void ForEach(const std::function<void(Subscription&)>& visit);
  void Warn(const std::string& message);

  Environment& environment_;
  CreditTriage& triage_;
  const core::Origin origin_;
  const int place_;  // Of the pools here that it serves.
  const std::function<void()> forget_;

  std::map<uint64_t, Subscription*> subscriptions_;
  uint64_t last_number_ = 0;

  std::vector<std::shared_ptr<PullerSession>> sessions_;  // Oldest first.
  std::shared_ptr<PullerSession> current_;                // For new work.
  std::shared_ptr<void> on_fallback_;

  bool unreachable_ = false;  // It was lost, and has not been heard since.
  bool pulls_wait_ = false;   // For the next dial.
  int dials_ = 0;             // In a row.
  Time last_dial_;
  bool evicted_ = false;
  bool closed_ = false;
  Executor::Timer timer_;
  std::set<std::string> warned_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PEER_H_
