#include "agent/plan/cover.h"

#include "agent/base/refusal.h"

namespace kvferry::plan {

absl::StatusOr<std::vector<PlanPtr>> Cover(const Geometry& destination,
                                           const Selection& wanted,
                                           std::span<const PlanPtr> plans,
                                           int rank, std::string_view source) {
  std::vector<Selection> shares(plans.size());
  std::vector<size_t> best;
  for (size_t plane = 0; plane < wanted.size(); ++plane) {
    // Taking the source that reaches furthest gives each one a single range.
    for (int64_t head = wanted[plane].first; head < wanted[plane].end();) {
      int64_t reach = head + 1;
      best.clear();
      for (size_t i = 0; i < plans.size(); ++i) {
        if (plans[i] == nullptr) continue;
        const Heads has = Intersect(plans[i]->selection[plane], wanted[plane]);
        if (has.first > head || has.end() < reach) continue;
        if (has.end() > reach) best.clear();
        reach = has.end();
        best.push_back(i);
      }
      if (best.empty()) {
        return RefusedFor(
            Refusal::kCoverage, "no ", source, " covers head ", head, " of ",
            destination.Name(destination.planes[plane]), "; pass the ", source,
            " of every prefill rank, for this "
            "pool's cache group");
      }
      Selection& share = shares[best[rank % best.size()]];
      share.resize(wanted.size());
      share[plane] = {head, reach - head};
      head = reach;
    }
  }
  std::vector<PlanPtr> result(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) {
    if (shares[i].empty()) continue;
    KVFERRY_ASSIGN_OR_RETURN(result[i], Restrict(plans[i], shares[i]));
  }
  return result;
}

absl::Status NotAlone(std::string_view source) {
  return RefusedFor(Refusal::kCoverage, "its pool has no shard, so it is the ",
                    "whole model, but there is another ", source,
                    " too; register each rank with a Shard, and ranks that "
                    "hold copies with Shard()");
}

}  // namespace kvferry::plan
