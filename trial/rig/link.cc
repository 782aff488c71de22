#include "trial/rig/link.h"

#include <algorithm>

#include "agent/base/status.h"
#include "trial/rig/buffer.h"

namespace kvferry::trial {

absl::StatusOr<std::unique_ptr<Link>> Link::Create(const Site& site,
                                                   const Path& path,
                                                   int peers) {
  ResetPeak();
  Sidecars sidecars(1 + peers);  // The decode side's first.
  AgentOptions options = OptionsFor(site, path);
  if (path.sidecars) {
    for (auto& sidecar : sidecars) {
      KVFERRY_ASSIGN_OR_RETURN(sidecar, Sidecar::Start(path));
    }
    options = {.sidecar = sidecars[0]->socket()};
  }
  KVFERRY_ASSIGN_OR_RETURN(Agent agent, Agent::Create(options));
  std::unique_ptr<Link> link(
      new Link(path, std::move(sidecars), std::move(agent)));
  for (int peer = 0; peer < peers; ++peer) {
    KVFERRY_ASSIGN_OR_RETURN(
        auto prefill,
        Prefill::Start(site, path, link->sidecars_[1 + peer].get()));
    link->prefills_.push_back(std::move(prefill));
  }
  for (const auto& sidecar : link->sidecars_) {
    if (sidecar != nullptr) sidecar->RemoveSocket();
  }
  return link;
}

absl::StatusOr<CpuTimes> Link::Cpu() const {
  CpuTimes total{.all = CpuSeconds(), .decode_loop = LoopCpuSeconds()};
  for (const auto& prefill : prefills_) {
    KVFERRY_ASSIGN_OR_RETURN(const CpuTimes times, prefill->Cpu());
    total.all += times.all;
    total.prefill_loops += times.prefill_loops;
  }
  return total;
}

absl::StatusOr<Stats> Link::GetStats() const {
  Stats total = agent_.GetStats();
  total["decode_extra_bytes"] = PeakBytesBeyondBuffers();
  int64_t& most = total["prefill_extra_bytes"];
  for (const auto& prefill : prefills_) {
    KVFERRY_ASSIGN_OR_RETURN(Stats stats, prefill->GetStats());
    most = std::max(most, stats["peak_extra_bytes"]);
    stats.erase("peak_extra_bytes");
    for (const auto& [name, value] : stats) total[name] += value;
  }
  return total;
}

}  // namespace kvferry::trial
