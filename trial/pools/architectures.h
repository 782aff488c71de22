// The architectures whose cache can be sized from a config.json. Tests compare
// each with the cache that Transformers fills.
#ifndef KVFERRY_TRIAL_POOLS_ARCHITECTURES_H_
#define KVFERRY_TRIAL_POOLS_ARCHITECTURES_H_

#include <map>
#include <string>
#include <vector>

namespace kvferry::trial {

struct Architecture {
  enum class Attention { kKeysAndValues, kLatent, kIndexedLatent };
  // What the layers without attention keep. Mamba's is beside attention.
  enum class State { kNone, kGatedDelta, kConvolution, kMamba };

  std::vector<std::string> model_types;
  // Of the fields that a file may leave out.
  std::map<std::string, std::string> defaults;
  // The field that says which layers have full attention, where the file has
  // no layer_types: each Nth. Without it, all layers are alike.
  std::string period;
  Attention attention = Attention::kKeysAndValues;
  State state = State::kNone;
};

const std::vector<Architecture>& Architectures();

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_ARCHITECTURES_H_
