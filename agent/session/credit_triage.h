// Withholds credit from late sources, when this agent's own link is overloaded.
#ifndef KVFERRY_AGENT_SESSION_CREDIT_TRIAGE_H_
#define KVFERRY_AGENT_SESSION_CREDIT_TRIAGE_H_

#include <functional>
#include <map>
#include <utility>

#include "agent/base/executor.h"
#include "agent/core/triage.h"

namespace kvferry::session {

// For all of a puller's sessions, on the executor's thread.
class CreditTriage {
 public:
  explicit CreditTriage(Executor& executor)
      : triage_(executor.clock()), review_(executor, [this] {
          triage_.Review();
          Resume();
        }) {}

  uint64_t NewSession() { return ++last_session_; }
  void Forget(uint64_t session) { withheld_.erase(session); }

  // As in core::Triage.
  void OnArrived(uint64_t session, int64_t bytes) {
    triage_.OnArrived(session, bytes);
  }
  void Track(uint64_t session, const Urgency& work) {
    triage_.Track(session, work);
    work.bytes == 0 ? Resume() : review_.SetBy(triage_.NextReview());
  }

  // If so, it calls `resume` when that is over.
  bool Withholds(uint64_t session, std::function<void()> resume) {
    if (!triage_.Holds(session)) return false;
    withheld_[session] = std::move(resume);
    return true;
  }

 private:
  void Resume() {
    review_.SetBy(triage_.NextReview());
    for (auto next = withheld_.begin(); next != withheld_.end();) {
      const auto entry = next++;
      if (!triage_.Holds(entry->first)) withheld_.extract(entry).mapped()();
    }
  }

  core::Triage triage_;
  Executor::Timer review_;
  uint64_t last_session_ = 0;
  std::map<uint64_t, std::function<void()>> withheld_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_CREDIT_TRIAGE_H_
