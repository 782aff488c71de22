#include "agent/snapshot/foreign.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/numbers.h"
#include "agent/base/status.h"

namespace kvferry::snapshot {
namespace {

struct Place {
  std::string part;
  int layer = 0;
};

// By the layout's role and layer, or else by a name such as "latent.3".
absl::StatusOr<Place> PlaceOf(const std::string& name,
                              const hurray::BlockPaged& paged) {
  const size_t dot = name.rfind('.');
  int layer = -1;
  const bool numbered = dot != std::string::npos &&
                        absl::SimpleAtoi(name.substr(dot + 1), &layer);
  if (paged.layer_index != hurray::kNoLayer) {
    layer = static_cast<int>(
        std::min<int64_t>(paged.layer_index, plan::kMaxLayerNumber));
  } else if (!numbered) {
    return Invalid("it has no layer_index; give it one, or name it PART.LAYER");
  }
  if (paged.kv_role == hurray::KvRole::kKey) return Place{"key", layer};
  if (paged.kv_role == hurray::KvRole::kValue) return Place{"value", layer};
  return Place{numbered ? name.substr(0, dot) : name, layer};
}

absl::StatusOr<std::vector<int32_t>> TableOf(const hurray::Tensor& tensor,
                                             const hurray::BlockPaged& paged,
                                             const LoadOptions& options) {
  if (paged.num_seqs != 1 && !(options.sequence && options.tokens)) {
    return Invalid("it has ", paged.num_seqs,
                   " sequences, and does not say how long each is; pass "
                   "sequence and tokens");
  }
  const int64_t sequence = options.sequence.value_or(0);
  if (sequence < 0 || sequence >= paged.num_seqs) {
    return Invalid("sequence is ", sequence, ", but it has ", paged.num_seqs);
  }
  const size_t width = paged.index_type == hurray::IndexType::kUint32 ? 4 : 8;
  const auto entry = [&](int buffer, uint64_t index) {
    uint64_t value = 0;
    std::memcpy(&value, tensor.buffers()[buffer].data + index * width, width);
    return value;
  };
  std::vector<int32_t> table;
  for (uint64_t i = entry(2, sequence); i < entry(2, sequence + 1); ++i)
    table.push_back(static_cast<int32_t>(entry(1, i)));
  return table;
}

absl::Status AddTensor(const std::string& name, const hurray::Tensor& tensor,
                       const LoadOptions& options, Saved& saved,
                       std::vector<Part>& parts) {
  const auto& paged = std::get<hurray::BlockPaged>(tensor.descriptor().layout);
  KVFERRY_ASSIGN_OR_RETURN(const plan::Element element,
                           plan::FindElement(hurray::Name(tensor.type())));
  if (tensor.descriptor().quantization ||
      tensor.shape()[2] % element.packed != 0) {
    return Invalid(
        "it has a quantization section, or its rows are not whole bytes");
  }
  KVFERRY_ASSIGN_OR_RETURN(const Place place, PlaceOf(name, paged));
  KVFERRY_ASSIGN_OR_RETURN(auto table, TableOf(tensor, paged, options));
  const auto tokens = static_cast<int64_t>(std::min<uint64_t>(
      {tensor.shape()[0], table.size() * paged.page_size, plan::kMaxTokens}));
  if (!parts.empty() &&
      (table != saved.table || tokens != saved.manifest.tokens)) {
    return Invalid("its block table or its tokens are not the other tensors'");
  }
  saved.table = std::move(table);
  saved.manifest.tokens = tokens;
  auto part = std::ranges::find(parts, place.part, &Part::name);
  if (part == parts.end()) part = parts.insert(part, {place.part});
  part->shard.layers.push_back(place.layer);
  part->layers.push_back(
      {.data = tensor.buffers()[0].data,
       .dtype = std::string(element.name),
       .shape = {static_cast<int64_t>(paged.num_pages), paged.page_size,
                 static_cast<int64_t>(tensor.shape()[1]),
                 static_cast<int64_t>(tensor.shape()[2] / element.packed)}});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Saved> ReadForeign(const hurray::File& file,
                                  const hurray::Buffer& bytes,
                                  const LoadOptions& options) {
  Saved saved{.foreign = bytes};
  std::vector<Part> parts;
  for (const auto& [place, unchecked] : file.records()) {
    const std::string& name = place.name;
    // Get checks that the tables stay inside their buffers and the pool.
    KVFERRY_ASSIGN_OR_RETURN(const hurray::Tensor tensor, file.Get(name));
    // Another tensor could be scales, without which the values would be wrong.
    if (!std::holds_alternative<hurray::BlockPaged>(
            tensor.descriptor().layout)) {
      return Invalid("it is not a snapshot, and its tensor ", Quoted(name),
                     " is not block-paged");
    }
    KVFERRY_RETURN_IF_ERROR(
        Annotate(Cat("tensor ", Quoted(name)),
                 AddTensor(name, tensor, options, saved, parts)));
  }
  if (parts.empty()) return Invalid("it is not a snapshot, and has no tensors");
  if (!options.model) {
    return Invalid(
        "it is another program's file, and does not say whose cache it holds; "
        "pass model");
  }
  saved.manifest.model = *options.model;
  KVFERRY_ASSIGN_OR_RETURN(saved.survey,
                           plan::DescribeViews(*options.model, parts));
  return saved;
}

}  // namespace kvferry::snapshot
