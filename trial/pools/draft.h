// A pool as a user describes it, with gaps for presets and defaults to fill.
// The command line, pool files and benchmark sweeps all set the same keys.
#ifndef KVFERRY_TRIAL_POOLS_DRAFT_H_
#define KVFERRY_TRIAL_POOLS_DRAFT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/element.h"
#include "trial/pools/catalog.h"
#include "trial/pools/memory.h"

namespace kvferry::trial {

struct PartDraft {
  std::string name;
  std::optional<int64_t> heads, dim, x, offset;
  std::optional<plan::Element> element;
  std::optional<float> scale;
  Order order;
  std::vector<int64_t> strides;
};

struct PoolDraft {
  std::string model;
  const LayoutPreset* layout = nullptr;
  std::optional<int64_t> layers, tp, pp, cp, token_block, page_size, pages,
      window, state_bytes;
  LayerTypes layer_types;
  std::optional<plan::Element> model_element;  // Of parts that name no type.
  std::optional<MemoryKind> memory;
  PartDraft every_part;
  std::vector<PartDraft> parts;
};

// The key's own name, for any spelling or alias of it.
absl::StatusOr<std::string> FindKey(const std::string& key);

// Whether a key that FindKey gave takes more than one value.
bool TakesList(const std::string& key);

// Sets a key, which FindKey gave.
absl::Status Set(PoolDraft& pool, const std::string& key,
                 const std::vector<std::string>& values);
absl::Status Set(PartDraft& part, const std::string& key,
                 const std::vector<std::string>& values);

// Applies words such as "llama-3.1-8b:vllm:tp4:page=64:fp8:scale=0.5". A word
// is a model, a layout, a type, or a key with its value; "value/dim=64" sets
// one part's. Later words win.
absl::Status SetWords(PoolDraft& pool, const std::string& words);

// Words that give the same draft, for another process. In names, whatever
// separates words becomes "_".
std::string ToWords(const PoolDraft& pool);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_DRAFT_H_
