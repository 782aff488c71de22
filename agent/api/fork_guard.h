// A fork copies an agent's memory but not its threads, so the child can only
// leave it alone: not even a lock is safe to take.
#ifndef KVFERRY_AGENT_API_FORK_GUARD_H_
#define KVFERRY_AGENT_API_FORK_GUARD_H_

#include "absl/status/status.h"

namespace kvferry::api {

// Remembers which process it was made in.
class ForkGuard {
 public:
  ForkGuard();

  bool forked() const;
  // The error for a call in the child. OK in the process that made it.
  absl::Status Check() const;

 private:
  int generation_;
};

// Fails in the child of a fork that happened while gRPC was running.
absl::Status CheckAgentCanStart();

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_FORK_GUARD_H_
