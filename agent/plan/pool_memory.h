// Turns an engine's views into a geometry.
#ifndef KVFERRY_AGENT_PLAN_POOL_MEMORY_H_
#define KVFERRY_AGENT_PLAN_POOL_MEMORY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/geometry.h"
#include "kvferry/view.h"

namespace kvferry::plan {

struct PoolMemory {
  std::shared_ptr<const Geometry> geometry;
  std::vector<std::byte*> regions;  // Where each region starts.
  Location location;
};

inline bool HasShard(const Part& part) {
  return !part.shard.layers.empty() || part.shard.total_heads != 0 ||
         part.shard.token_ranks != 1;
}

// Works on the addresses alone and never reads through them, so a pool that
// has no memory can be planned with made-up ones.
absl::StatusOr<PoolMemory> DescribeViews(std::string_view model,
                                         std::span<const Part> parts);

// The inverse: read-only views of a pool whose regions start at `regions`.
std::vector<Part> ViewsOf(const Geometry& geometry,
                          std::span<std::byte* const> regions,
                          const Location& location,
                          const std::shared_ptr<const void>& owner);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_POOL_MEMORY_H_
