// The models and engine layouts that have names. The library itself has no such
// list: to it, a layout is only strides.
#ifndef KVFERRY_TRIAL_POOLS_CATALOG_H_
#define KVFERRY_TRIAL_POOLS_CATALOG_H_

#include <cstdint>
#include <string>
#include <vector>

namespace kvferry::trial {

// With kX, kDim counts groups of x elements.
enum class Axis { kLayer, kPart, kPage, kSlot, kHead, kDim, kX };

// Axes from the outermost in memory to the innermost. Without kLayer each layer
// is a tensor of its own, and without kPart each part.
using Order = std::vector<Axis>;

// By Axis.
const std::vector<std::string>& AxisNames();

// Such as "[page, head, slot, dim]".
std::string FormatOrder(const Order& order);

// What a layer keeps: every token, the last few, or no tokens at all.
enum class Keeps { kAll, kWindow, kNone };

// By Keeps.
const std::vector<std::string>& KeepsNames();

// Repeats over a model's layers.
using LayerTypes = std::vector<Keeps>;

// Each `period`th layer keeps every token.
LayerTypes FullEvery(int64_t period, Keeps others = Keeps::kWindow);

struct ModelPreset {
  std::vector<std::string> names;  // The first is its own; the rest, aliases.
  int64_t layers = 0;
  int64_t heads = 0;  // KV heads.
  int64_t dim = 0;
  std::vector<std::string> parts = {"key", "value"};
  int64_t window = 0;  // With 0, layers of Keeps::kWindow keep every token.
  LayerTypes layer_types = FullEvery(2);
};

struct LayoutPreset {
  std::vector<std::string> names;
  Order order;
  int64_t page_size = 16;  // 0: one page holds a whole sequence.
  Order value_order;       // For the part "value", where it differs.
};

const std::vector<ModelPreset>& Models();
const std::vector<LayoutPreset>& Layouts();

// Null for a name that is no preset's. A model may have its publisher in front,
// as in "meta-llama/Llama-3.1-8B".
const ModelPreset* FindModel(const std::string& name);
const LayoutPreset* FindLayout(const std::string& name);

// With the aliases.
std::vector<std::string> ModelNames();
std::vector<std::string> LayoutNames();

// Each element type that has a cast, then its aliases.
const std::vector<std::vector<std::string>>& Types();

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_CATALOG_H_
