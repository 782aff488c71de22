// A source's block table, as a puller gets it for a read in place.
#ifndef KVFERRY_AGENT_CORE_GRANTED_TABLE_H_
#define KVFERRY_AGENT_CORE_GRANTED_TABLE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/core/progress.h"
#include "agent/core/task.h"
#include "agent/core/wire.h"

namespace kvferry::core {

inline bool AllowsReadInPlace(const v1::Grant& grant) {
  return grant.in_place() || grant.table_on_request();
}

// A short table comes with the grant. A long one is fetched in chunks, under
// credit, and only by a rank that will read it. So is one that grows, whose
// entries come as they are ready. Every entry is checked.
class GrantedTable {
 public:
  // Checks the grant's tokens too. `source` must outlive the table.
  static absl::StatusOr<GrantedTable> From(const v1::Grant& grant,
                                           const plan::Geometry& source);

  // Null until it is whole. Entries before the first token's page are -1.
  Table whole() const { return missing_ == 0 ? table_ : nullptr; }
  // Null until it has the entries of the tokens before this one.
  Table Upto(int64_t token) const;
  bool unasked() const { return table_ == nullptr; }
  bool fetching() const { return table_ != nullptr && missing_ > 0; }

  // For a table that is neither whole nor being fetched.
  v1::Fetch Fetch(bool digests);
  absl::Status OnChunk(const Chunk& chunk);

 private:
  absl::Status Check(const plan::Slice& entries) const;

  uint64_t serial_ = 0;
  const plan::Geometry* source_ = nullptr;
  int64_t first_ = 0;
  int64_t missing_ = 0;
  bool digests_ = false;
  Progress received_;
  std::shared_ptr<std::vector<int32_t>> table_;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_GRANTED_TABLE_H_
