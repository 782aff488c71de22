// Which peers wait, when a link that they share is overloaded.
#ifndef KVFERRY_AGENT_CORE_TRIAGE_H_
#define KVFERRY_AGENT_CORE_TRIAGE_H_

#include <cstdint>
#include <map>
#include <optional>

#include "agent/base/order_of_work.h"

namespace kvferry::core {

// Each peer has a window of its own, so peers that share a link get equal parts
// of it, and under overload all are late. A peer whose pull will end in time at
// its present rate is never held. Of the others, as few go on as keep up the
// total rate: one where they share a link, and all where each is slow by
// itself.
//
// Not thread-safe, and does no I/O.
class Triage {
 public:
  explicit Triage(const Clock& clock) : clock_(clock) {}

  // The peer is busy with this work, which has ended if it has no bytes.
  void Track(uint64_t peer, const Urgency& work);
  void OnArrived(uint64_t peer, int64_t bytes);

  bool Holds(uint64_t peer) const {
    if (held_ == 0) return false;
    const auto flow = flows_.find(peer);
    return flow != flows_.end() && flow->second.held;
  }

  // Call it by NextReview.
  void Review();
  std::optional<Time> NextReview() const;

 private:
  struct Flow {
    Urgency work;
    Time sampled;
    int64_t arrived = 0;  // Bytes, since then.
    bool late = false;
    bool held = false;
    bool served = false;  // It has been late, and not held.
  };

  void Judge(Flow& flow, Time now) const;
  void Choose(Time now);

  const Clock& clock_;
  std::map<uint64_t, Flow> flows_;
  int64_t held_ = 0;
  int64_t served_ = 1;  // How many late peers go on.
  Time reviewed_;
  int64_t arrived_ = 0;  // Bytes of all peers, since then.
  double rate_ = 0;
  double rate_unheld_ = 0;  // The same, when none was held.
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_TRIAGE_H_
