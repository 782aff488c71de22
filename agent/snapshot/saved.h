// An open snapshot, which the planner takes for a source pool.
#ifndef KVFERRY_AGENT_SNAPSHOT_SAVED_H_
#define KVFERRY_AGENT_SNAPSHOT_SAVED_H_

#include <string>
#include <vector>

#include "agent/plan/survey.h"
#include "agent/snapshot/format.h"

namespace kvferry::snapshot {

struct Saved {
  // Maps the file, and checks all of it but the pages.
  static absl::StatusOr<Saved> Open(const std::string& path);

  absl::Status CheckPages(int threads) const;

  Manifest manifest;
  std::vector<hurray::Tensor> tensors;  // By entry.
  plan::Survey survey;
  std::vector<int32_t> table;
};

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_SAVED_H_
