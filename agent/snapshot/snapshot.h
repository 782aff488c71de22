// A request's cache as a Hurray file. Both calls block.
#ifndef KVFERRY_AGENT_SNAPSHOT_SNAPSHOT_H_
#define KVFERRY_AGENT_SNAPSHOT_SNAPSHOT_H_

#include <span>
#include <string>

#include "agent/snapshot/pool_access.h"
#include "kvferry/pool.h"

namespace kvferry::snapshot {

absl::Status Save(const PoolAccess& pool, const std::string& path,
                  const SaveOptions& options);

// Writes nothing until all that it will read has passed its digest.
absl::StatusOr<Report> Load(const PoolAccess& pool,
                            std::span<const std::string> paths,
                            const LoadOptions& options);

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_SNAPSHOT_H_
