// An open snapshot, which the planner takes for a source pool.
#ifndef KVFERRY_AGENT_SNAPSHOT_SAVED_H_
#define KVFERRY_AGENT_SNAPSHOT_SAVED_H_

#include <string>
#include <vector>

#include "agent/plan/pool_memory.h"
#include "agent/snapshot/format.h"
#include "kvferry/pool.h"

namespace kvferry::snapshot {

struct Saved {
  // Both check all but the pages. Open reads the file into memory: a mapping
  // could change, or shrink, between the check of a page and its copy.
  static absl::StatusOr<Saved> Open(const std::string& path,
                                    const LoadOptions& options = {});
  static absl::StatusOr<Saved> Parse(const hurray::Buffer& bytes,
                                     const LoadOptions& options = {});

  absl::Status CheckPages(int threads) const;

  Manifest manifest;
  std::vector<hurray::Tensor> tensors;  // By entry.
  hurray::Buffer foreign;  // In their place, all of another program's file.
  plan::PoolMemory survey;
  std::vector<int32_t> table;
};

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_SAVED_H_
