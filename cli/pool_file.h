// Reads a pool's description from an argument: words, or a YAML file.
#ifndef KVFERRY_CLI_POOL_FILE_H_
#define KVFERRY_CLI_POOL_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "trial/pools/draft.h"

namespace kvferry::cli {

// `argument` is words (trial::SetWords), a file, or a file and then words that
// change it, as in "pool.yaml:tp4". An error in a file names its line.
absl::StatusOr<trial::PoolDraft> ReadPool(const std::string& argument);

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_POOL_FILE_H_
