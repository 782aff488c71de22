// Another program's Hurray file of block-paged tensors, read as a snapshot.
#ifndef KVFERRY_AGENT_SNAPSHOT_FOREIGN_H_
#define KVFERRY_AGENT_SNAPSHOT_FOREIGN_H_

#include "agent/snapshot/saved.h"
#include "hurray/file.h"

namespace kvferry::snapshot {

// The file has no digests and no tag, and `options` say what else it does not.
absl::StatusOr<Saved> ReadForeign(const hurray::File& file,
                                  const hurray::Buffer& bytes,
                                  const LoadOptions& options);

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_FOREIGN_H_
