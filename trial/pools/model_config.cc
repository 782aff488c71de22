#include "trial/pools/model_config.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "trial/pools/architectures.h"
#include "trial/pools/spec.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

using Kind = yaml::Node::Kind;
using Attention = Architecture::Attention;
using State = Architecture::State;

constexpr int64_t kMostLayers = 1024;
constexpr int64_t kMostHeads = 1 << 12;
constexpr int64_t kMostOther = 1 << 24;
constexpr char kByHand[] =
    "describe the cache by hand, as in model=NAME:layers=32:heads=8:dim=128";

const yaml::Node* FindField(const yaml::Node& mapping, const std::string& key) {
  const yaml::Node* last = nullptr;
  for (const auto& [name, value] : mapping.pairs) {
    if (name->text == key) last = value.get();
  }
  return last;
}

// A config's fields, over its architecture's defaults. After an error, numbers
// read as 1, so that a formula needs only one check of status().
class Fields {
 public:
  Fields(const yaml::Node& config, const Architecture& architecture)
      : config_(config), architecture_(architecture) {}

  const absl::Status& status() const { return status_; }
  void Fail(const absl::Status& why) { status_.Update(why); }

  // Empty for null, or for a field that is absent and has no default.
  std::string Text(const std::string& key) const {
    if (const yaml::Node* node = FindField(config_, key)) {
      return node->is(Kind::kNull)     ? ""
             : node->is(Kind::kScalar) ? node->text
                                       : "[...]";
    }
    const auto usual = architecture_.defaults.find(key);
    return usual == architecture_.defaults.end() ? "" : usual->second;
  }
  bool Has(const std::string& key) const { return !Text(key).empty(); }

  int64_t Number(const std::string& key, int64_t most = kMostOther) {
    if (!Has(key)) Fail(Invalid("it has no ", key, "; add that, or ", kByHand));
    const auto number = ParseNumber(key, Text(key), 1, most);
    Fail(number.status());
    return number.value_or(1);
  }

  std::vector<std::string> List(const std::string& key) const {
    std::vector<std::string> texts;
    if (const yaml::Node* node = FindField(config_, key)) {
      for (const auto& item : node->items) texts.push_back(item->text);
    }
    return texts;
  }

 private:
  const yaml::Node& config_;
  const Architecture& architecture_;
  absl::Status status_;
};

absl::StatusOr<const Architecture*> FindArchitecture(const yaml::Node& config) {
  const yaml::Node* type = FindField(config, "model_type");
  if (type == nullptr) return Invalid("it has no model_type; ", kByHand);
  std::vector<std::string> known;
  for (const Architecture& architecture : Architectures()) {
    for (const std::string& name : architecture.model_types) {
      if (name == type->text) return &architecture;
      known.push_back(name);
    }
  }
  std::ranges::sort(known);
  return Invalid("kvferry cannot size the cache of the architecture ",
                 Quoted(type->text), "; ", kByHand, ". It knows ",
                 absl::StrJoin(known, ", "));
}

int64_t WindowOf(Fields& fields) {
  if (absl::EqualsIgnoreCase(fields.Text("use_sliding_window"), "false"))
    return 0;
  for (const char* key : {"sliding_window", "attention_chunk_size"}) {
    if (fields.Has(key)) return fields.Number(key);
  }
  return 0;
}

Keeps KeepsOf(const std::string& type, const Architecture& architecture,
              Fields& fields) {
  if (type == "full_attention" || type == "indexed_attention" ||
      (type == "hybrid" && architecture.state == State::kMamba)) {
    return Keeps::kAll;
  }
  if (type == "sliding_attention" || type == "chunked_attention") {
    if (WindowOf(fields) == 0) {
      fields.Fail(Invalid("it has layers of ", type, ", but no window"));
    }
    return Keeps::kWindow;
  }
  if ((type != "linear_attention" ||
       architecture.state != State::kGatedDelta) &&
      (type != "conv" || architecture.state != State::kConvolution)) {
    fields.Fail(Invalid("kvferry cannot size a layer of the type ",
                        Quoted(type), "; ", kByHand));
  }
  return Keeps::kNone;
}

LayerTypes LayerTypesOf(const Architecture& architecture, int64_t layers,
                        Fields& fields) {
  LayerTypes types;
  if (fields.Has("layer_types")) {
    for (const std::string& type : fields.List("layer_types")) {
      types.push_back(KeepsOf(type, architecture, fields));
    }
    if (std::ssize(types) < layers) {
      fields.Fail(Invalid("layer_types has ", types.size(), " entries for ",
                          layers, " layers"));
    }
  } else if (absl::EqualsIgnoreCase(fields.Text("use_sliding_window"),
                                    "true")) {
    fields.Fail(Invalid(
        "use_sliding_window does not say which layers slide; add layer_types"));
  } else if (fields.Has("full_attn_idxs")) {
    const std::vector<std::string> full = fields.List("full_attn_idxs");
    for (int64_t layer = 0; layer < layers; ++layer) {
      types.push_back(std::ranges::count(full, Cat(layer)) > 0 ? Keeps::kAll
                                                               : Keeps::kNone);
    }
  } else if (fields.Has("attention_chunk_size") &&
             !fields.List("no_rope_layers").empty()) {
    for (const std::string& rotates : fields.List("no_rope_layers")) {
      types.push_back(rotates == "0" ? Keeps::kAll : Keeps::kWindow);
    }
  } else if (!architecture.period.empty()) {
    types = FullEvery(
        fields.Number(architecture.period, kMostLayers),
        architecture.state == State::kNone ? Keeps::kWindow : Keeps::kNone);
  }
  return types.empty() ? LayerTypes{Keeps::kWindow} : types;
}

void SetParts(Attention attention, Fields& fields, PoolDraft& pool) {
  PartDraft& all = pool.every_part;
  if (attention == Attention::kKeysAndValues) {
    const auto queries = [&] {
      return fields.Number("num_attention_heads", kMostHeads);
    };
    pool.parts = {{.name = "key"}, {.name = "value"}};
    all.heads = fields.Has("num_key_value_heads")
                    ? fields.Number("num_key_value_heads", kMostHeads)
                    : queries();
    all.dim = fields.Has("head_dim") ? fields.Number("head_dim")
                                     : fields.Number("hidden_size") / queries();
    return;
  }
  pool.parts = {{.name = "latent"}};
  all.heads = 1;
  all.dim = fields.Number("kv_lora_rank") + fields.Number("qk_rope_head_dim");
  if (attention == Attention::kIndexedLatent) {
    pool.parts.push_back(
        {.name = "indexer", .dim = fields.Number("index_head_dim")});
  }
}

// Of one layer. A convolution's state has the model's type, and a recurrence's
// is float32.
double StateBytes(State state, int element_bytes, Fields& fields) {
  const auto number = [&](const char* key) -> double {
    return fields.Number(key);
  };
  switch (state) {
    case State::kGatedDelta: {
      const double key_dim = number("linear_key_head_dim");
      const double keys = number("linear_num_key_heads") * key_dim;
      const double values =
          number("linear_num_value_heads") * number("linear_value_head_dim");
      return (2 * keys + values) * number("linear_conv_kernel_dim") *
                 element_bytes +
             values * key_dim * sizeof(float);
    }
    case State::kConvolution:
      return number("hidden_size") * number("conv_L_cache") * element_bytes;
    case State::kMamba: {
      const double inner = fields.Has("mamba_d_ssm")
                               ? number("mamba_d_ssm")
                               : number("mamba_expand") * number("hidden_size");
      const double size = number("mamba_d_state");
      return (inner + 2 * number("mamba_n_groups") * size) *
                 number("mamba_d_conv") * element_bytes +
             inner * size * sizeof(float);
    }
    case State::kNone:
      break;
  }
  return 0;
}

// A field that gives some layers another cache than their type says, if any.
const char* WhatSetsLayersApart(const Fields& fields) {
  for (const char* key :
       {"per_layer_config", "kv_sharing_modes", "index_topk_pattern"}) {
    if (fields.Has(key)) return key;
  }
  if (fields.Has("index_topk_freq") && fields.Text("index_topk_freq") != "1")
    return "index_topk_freq";
  const std::vector<std::string> indexers = fields.List("indexer_types");
  return std::ranges::count(indexers, "full") < std::ssize(indexers)
             ? "indexer_types"
             : nullptr;
}

// The language model's own type comes before the whole model's.
std::string DtypeOf(const yaml::Node& config, const yaml::Node& document) {
  for (const yaml::Node* mapping : {&config, &document}) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      const yaml::Node* node = FindField(*mapping, key);
      if (node != nullptr && node->is(Kind::kScalar)) return node->text;
    }
  }
  return "bfloat16";
}

}  // namespace

bool IsModelConfig(const yaml::Node& document) {
  return FindField(document, "model_type") != nullptr ||
         FindField(document, "architectures") != nullptr;
}

absl::Status ReadModelConfig(const yaml::Node& document, PoolDraft& pool) {
  const yaml::Node* nested = FindField(document, "text_config");
  const yaml::Node& config =
      nested != nullptr && nested->is(Kind::kMapping) ? *nested : document;
  KVFERRY_ASSIGN_OR_RETURN(const Architecture* architecture,
                           FindArchitecture(config));
  Fields fields(config, *architecture);
  if (const char* key = WhatSetsLayersApart(fields)) {
    return Invalid("kvferry cannot size layers that differ by ", key, "; ",
                   kByHand);
  }
  KVFERRY_RETURN_IF_ERROR(
      Set(pool, "model_dtype", {DtypeOf(config, document)}));
  const int64_t layers = fields.Number("num_hidden_layers", kMostLayers);
  pool.layers = layers;
  pool.window = WindowOf(fields);
  pool.layer_types = LayerTypesOf(*architecture, layers, fields);
  SetParts(architecture->attention, fields, pool);

  const PoolSpec shape{.layers = layers, .layer_types = pool.layer_types};
  const int64_t with_state = architecture->state == State::kMamba
                                 ? layers
                                 : shape.CountLayers(Keeps::kNone);
  const double state =
      with_state *
      StateBytes(architecture->state,
                 pool.model_element.value_or(plan::Element()).bytes, fields);
  KVFERRY_RETURN_IF_ERROR(fields.status());
  return Set(pool, "state_bytes", {absl::StrFormat("%.0f", state)});
}

}  // namespace kvferry::trial
