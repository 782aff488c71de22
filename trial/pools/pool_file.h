// Reads a pool's description from an argument: words, a YAML file, or a
// model's config.json or folder.
#ifndef KVFERRY_TRIAL_POOLS_POOL_FILE_H_
#define KVFERRY_TRIAL_POOLS_POOL_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "trial/pools/draft.h"

namespace kvferry::trial {

// `argument` is words (SetWords), a file, or a file and then words that
// change it, as in "pool.yaml:tp4". An error in a file names its line.
absl::StatusOr<PoolDraft> ReadPool(const std::string& argument);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_POOL_FILE_H_
