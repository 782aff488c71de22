// A decode agent in this process, and the prefill processes that it pulls from.
#ifndef KVFERRY_TRIAL_RIG_LINK_H_
#define KVFERRY_TRIAL_RIG_LINK_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kvferry/agent.h"
#include "trial/rig/prefill.h"
#include "trial/rig/site.h"

namespace kvferry::trial {

class Link {
 public:
  static absl::StatusOr<std::unique_ptr<Link>> Create(const Site& site,
                                                      const Path& path,
                                                      int peers = 1);

  Link(const Link&) = delete;
  ~Link() { agent_.Close(); }

  const Path& path() const { return path_; }
  const Agent& agent() const { return agent_; }
  int peers() const { return prefills_.size(); }
  Prefill& prefill(int peer = 0) const { return *prefills_[peer]; }

  // Of this process and the prefill processes together.
  absl::StatusOr<CpuTimes> Cpu() const;

  // Summed over all the agents. Beside their figures, decode_extra_bytes and
  // prefill_extra_bytes are the peak memory of one agent beyond the pools.
  absl::StatusOr<Stats> GetStats() const;

 private:
  using Sidecars = std::vector<std::unique_ptr<Sidecar>>;

  Link(Path path, Sidecars sidecars, Agent agent)
      : path_(std::move(path)),
        sidecars_(std::move(sidecars)),
        agent_(std::move(agent)) {}

  Path path_;
  Sidecars sidecars_;  // Null for embedded agents.
  Agent agent_;
  std::vector<std::unique_ptr<Prefill>> prefills_;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_LINK_H_
