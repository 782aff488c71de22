// Decides who reads from whom.
#ifndef KVFERRY_AGENT_PLAN_COVER_H_
#define KVFERRY_AGENT_PLAN_COVER_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/plan.h"

namespace kvferry::plan {

// Deals each `wanted` head of `destination` to exactly one of the sources, and
// returns each source's plan for its share: null for one that is not needed. A
// null in `plans` is a source that cannot be used. Where several hold the same
// heads, `rank` picks among them, so that decode ranks spread their reads.
// The refusal names the first head that no `source` has.
absl::StatusOr<std::vector<PlanPtr>> Cover(const Geometry& destination,
                                           const Selection& wanted,
                                           std::span<const PlanPtr> plans,
                                           int rank,
                                           std::string_view source = "ticket");

// The refusal of a source that has no shard and is one of several. Workers that
// forgot their shards would all look like copies of the first.
absl::Status NotAlone(std::string_view source);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_COVER_H_
