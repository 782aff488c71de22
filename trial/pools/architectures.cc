#include "trial/pools/architectures.h"

namespace kvferry::trial {

const std::vector<Architecture>& Architectures() {
  using enum Architecture::Attention;
  using State = Architecture::State;
  constexpr const char* kHeads = "num_key_value_heads";
  constexpr const char* kDim = "head_dim";
  constexpr const char* kWindow = "sliding_window";
  constexpr const char* kUseWindow = "use_sliding_window";
  constexpr const char* kPattern = "sliding_window_pattern";
  constexpr const char* kInterval = "full_attention_interval";
  static const std::vector<Architecture> all = {
      {{"llama", "phi3", "granite", "olmo2"}},
      {{"mistral", "ministral"}, {{kHeads, "8"}, {kWindow, "4096"}}},
      {{"mixtral", "glm4_moe"}, {{kHeads, "8"}}},
      {{"glm4"}, {{kHeads, "2"}, {kDim, "128"}}},
      {{"starcoder2"}, {{kHeads, "2"}}},
      {{"qwen2"}, {{kHeads, "32"}, {kUseWindow, "false"}}},
      {{"qwen2_moe"}, {{kHeads, "16"}, {kUseWindow, "false"}}},
      {{"qwen3"}, {{kHeads, "32"}, {kDim, "128"}, {kUseWindow, "false"}}},
      {{"qwen3_moe", "smollm3"}, {{kHeads, "4"}, {kUseWindow, "false"}}},
      {{"gemma"}, {{kHeads, "16"}, {kDim, "256"}}},
      {{"gemma2"},
       {{kHeads, "4"}, {kDim, "256"}, {kWindow, "4096"}, {kPattern, "2"}},
       kPattern},
      {{"gemma3_text"},
       {{kHeads, "4"}, {kDim, "256"}, {kWindow, "4096"}, {kPattern, "6"}},
       kPattern},
      {{"gpt_oss"},
       {{kHeads, "8"}, {kDim, "64"}, {kWindow, "128"}, {kPattern, "2"}},
       kPattern},
      {{"olmo3", "cohere2"}, {{kWindow, "4096"}, {kPattern, "4"}}, kPattern},
      {{"llama4_text"},
       {{kHeads, "8"},
        {kDim, "128"},
        {"attention_chunk_size", "8192"},
        {"no_rope_layer_interval", "4"}},
       "no_rope_layer_interval"},
      {.model_types = {"deepseek_v2", "deepseek_v3", "glm4_moe_lite",
                       "kimi_k2"},
       .attention = kLatent},
      {.model_types = {"deepseek_v32", "glm_moe_dsa"},
       .attention = kIndexedLatent},
      {{"qwen3_next", "qwen3_5_moe_text"},
       {{kHeads, "2"}, {kDim, "256"}, {kInterval, "4"}},
       kInterval,
       kKeysAndValues,
       State::kGatedDelta},
      {{"qwen3_5_text"},
       {{kHeads, "4"}, {kDim, "256"}, {kInterval, "4"}},
       kInterval,
       kKeysAndValues,
       State::kGatedDelta},
      {.model_types = {"lfm2"},
       .defaults = {{kHeads, "8"}},
       .state = State::kConvolution},
      {.model_types = {"falcon_h1"},
       .defaults = {{kHeads, "8"}},
       .state = State::kMamba},
  };
  return all;
}

}  // namespace kvferry::trial
