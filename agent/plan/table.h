// Checks block tables.
#ifndef KVFERRY_AGENT_PLAN_TABLE_H_
#define KVFERRY_AGENT_PLAN_TABLE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/base/status.h"
#include "agent/plan/geometry.h"

namespace kvferry::plan {

inline constexpr size_t kMaxTableEntries = 1 << 22;

inline absl::Status CheckTableLength(size_t entries) {
  if (entries <= kMaxTableEntries) return absl::OkStatus();
  return Exhausted("the block table has ", entries, " entries; the limit is ",
                   kMaxTableEntries);
}

// Checks that the table has an entry for the pool's share of the tokens [begin,
// end), and that these name pages of the pool: each once, if `distinct`.
// Returns those entries in their places, with -1 before them.
absl::StatusOr<std::vector<int32_t>> CheckTable(const Geometry& pool,
                                                std::span<const int64_t> table,
                                                int64_t begin, int64_t end,
                                                bool distinct);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_TABLE_H_
