// Decides who reads from whom.
#ifndef KVFERRY_AGENT_PLAN_COVER_H_
#define KVFERRY_AGENT_PLAN_COVER_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/plan.h"

namespace kvferry::plan {

// What one source has. Its plan is null where it cannot be used.
struct Holding {
  PlanPtr plan;
  int64_t first_token = 0;
  int64_t tokens = kMaxTokens;
};

// What to read from one source.
struct Share {
  int source = 0;
  PlanPtr plan;
  TokenSet tokens;
};

// Deals each wanted head of each wanted token to exactly one of the sources.
// Where several hold it, `rank` picks among them, so that decode ranks spread
// their reads. The refusal names the first gap, and calls a source `noun`.
absl::StatusOr<std::vector<Share>> Cover(const Geometry& destination,
                                         const Selection& heads,
                                         const TokenSet& tokens,
                                         std::span<const Holding> sources,
                                         int rank,
                                         std::string_view noun = "ticket");

// The refusal of a source that has no shard and is one of several with its
// tokens. Workers that forgot their shards would all look like copies of the
// first.
absl::Status NotAlone(std::string_view source);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_COVER_H_
