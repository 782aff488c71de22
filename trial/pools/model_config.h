// Sizes a model's cache from its Hugging Face config.json.
#ifndef KVFERRY_TRIAL_POOLS_MODEL_CONFIG_H_
#define KVFERRY_TRIAL_POOLS_MODEL_CONFIG_H_

#include "absl/status/status.h"
#include "agent/config/yaml_file.h"
#include "trial/pools/draft.h"

namespace kvferry::trial {

bool IsModelConfig(const yaml::Node& document);

// Sets all that the file says of the cache. An architecture that is not known
// to cache as its fields suggest is refused.
absl::Status ReadModelConfig(const yaml::Node& document, PoolDraft& pool);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_MODEL_CONFIG_H_
