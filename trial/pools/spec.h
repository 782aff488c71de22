// The pools of all ranks of one engine, fully described but with no memory.
#ifndef KVFERRY_TRIAL_POOLS_SPEC_H_
#define KVFERRY_TRIAL_POOLS_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/tokens.h"
#include "trial/pools/draft.h"

namespace kvferry::trial {

struct PartSpec {
  std::string name;
  int64_t heads = 0;  // In the whole model.
  int64_t dim = 0;
  int64_t x = 0;  // The extent of a split dim's inner axis, or 0.
  plan::Element element;
  float scale = 1;
  Order order;                    // Empty where there are strides.
  std::vector<int64_t> strides;   // In elements, on one rank.
  std::optional<int64_t> offset;  // Into a tensor that such parts share.
};

struct PoolSpec {
  std::string model;
  std::string layout;  // A preset's name, or "custom".
  int64_t layers = 0;
  int64_t window = 0;  // This and the next are as in ModelPreset.
  LayerTypes layer_types = FullEvery(2);
  int64_t state_bytes = 0;  // Of recurrent state, for each request.
  std::optional<plan::Element> model_element;
  int64_t tp = 1;
  int64_t pp = 1;
  int64_t cp = 1;
  int64_t token_block = 1;
  int64_t page_size = 0;  // As in LayoutPreset.
  std::optional<int64_t> pages;
  std::optional<MemoryKind> memory;
  std::vector<PartSpec> parts;

  // Rank r is TP rank r % tp and token rank r / tp % cp, of stage r / tp / cp.
  int ranks() const { return tp * cp * pp; }
  Keeps LayerKeeps(int64_t layer) const {
    const Keeps keeps = layer_types[layer % layer_types.size()];
    return keeps == Keeps::kWindow && window == 0 ? Keeps::kAll : keeps;
  }
  int64_t CountLayers(Keeps keeps) const;
  // Those of a pipeline stage that keep tokens.
  std::vector<int> LayersOf(int64_t stage) const;
  // Of the rank that holds most.
  int64_t Held(int64_t tokens) const {
    return plan::TokenShard{0, cp, token_block}.Before(tokens);
  }
  int64_t PageSize(int64_t tokens) const {
    return page_size == 0 ? Held(tokens) : page_size;
  }
  int64_t PagesFor(int64_t tokens) const {
    return (Held(tokens) - 1) / PageSize(tokens) + 1;
  }

  // Of one token of the whole model, with each head counted once.
  int64_t TokenBytes() const;

  // Such as "llama-3.1-8b, sglang, TP4, pages of 16, bfloat16".
  std::string Summary() const;
};

// Fills the draft's gaps. One that names no model, or the model of `other`,
// takes that pool's model and geometry.
absl::StatusOr<PoolSpec> Resolve(const PoolDraft& draft,
                                 const PoolSpec* other = nullptr);

// SetWords, then Resolve.
absl::StatusOr<PoolSpec> ParseSpec(const std::string& words,
                                   const PoolSpec* other = nullptr);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_SPEC_H_
