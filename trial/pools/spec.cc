#include "trial/pools/spec.h"

#include <algorithm>

#include "agent/base/status.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

constexpr int kMaxRanks = 128;

// The model's name, and what is known of its geometry.
PoolSpec ModelOf(const PoolDraft& draft, const PoolSpec* other) {
  if (other != nullptr && draft.model.empty()) return *other;
  PoolSpec model{.model = draft.model};
  if (model.model.empty()) {
    const bool described =
        draft.layers && draft.every_part.heads && draft.every_part.dim;
    model.model = described ? "unnamed" : "llama-3.1-8b";
  }
  const size_t revision = std::min(model.model.find('@'), model.model.size());
  const ModelPreset* preset = FindModel(model.model.substr(0, revision));
  if (preset == nullptr) {
    if (other != nullptr && other->model == model.model) return *other;
    model.parts = {{.name = "key"}, {.name = "value"}};
    return model;
  }
  model.model.replace(0, revision, preset->names[0]);
  model.layers = preset->layers;
  model.window = preset->window;
  model.layer_types = preset->layer_types;
  for (const std::string& name : preset->parts) {
    model.parts.push_back({name, preset->heads, preset->dim});
  }
  return model;
}

bool Has(const Order& order, Axis axis) {
  return std::ranges::count(order, axis) > 0;
}

absl::StatusOr<PartSpec> ResolvePart(
    const PartDraft& own, const PartDraft& all,
    const std::optional<plan::Element>& model_element, const PoolSpec& model,
    const LayoutPreset& layout) {
  auto known = std::ranges::find(model.parts, own.name, &PartSpec::name);
  if (known == model.parts.end()) known = model.parts.begin();
  const auto pick = [&](auto field, const auto& otherwise) {
    return (own.*field).value_or((all.*field).value_or(otherwise));
  };
  KVFERRY_ASSIGN_OR_RETURN(const auto usual, plan::FindElement("bfloat16"));
  PartSpec part{
      .name = own.name,
      .heads = pick(&PartDraft::heads, known->heads),
      .dim = pick(&PartDraft::dim, known->dim),
      .element = pick(&PartDraft::element, model_element.value_or(usual)),
      .scale = pick(&PartDraft::scale, 1.0F),
      .offset = own.offset ? own.offset : all.offset};
  const PartDraft& placed =
      own.order.empty() && own.strides.empty() ? all : own;
  part.order = placed.order;
  part.strides = placed.strides;
  if (!part.order.empty() && !part.strides.empty()) {
    return Invalid("order and strides say the same thing, so give only one");
  }
  if (part.offset && part.strides.empty()) {
    return Invalid("offset needs strides");
  }
  if (part.order.empty() && part.strides.empty()) {
    const bool differs = part.name == "value" && !layout.value_order.empty();
    part.order = differs ? layout.value_order : layout.order;
  }
  if (Has(part.order, Axis::kX) || part.strides.size() == 5) {
    part.x = pick(&PartDraft::x, std::max(16 / part.element.bytes, 1));
  }
  const int64_t group = std::max<int64_t>(part.x, 1) * part.element.packed;
  if (part.dim % group != 0) {
    return Invalid("dim is ", part.dim, ", but this layout and type need a ",
                   "multiple of ", group);
  }
  return part;
}

absl::Status Check(const PoolSpec& spec) {
  for (const PartSpec& part : spec.parts) {
    if (spec.layers == 0 || part.heads == 0 || part.dim == 0) {
      return Invalid(std::string(UnknownName("model", spec.model, ModelNames(),
                                             "it is no preset.")
                                     .message()),
                     " A model of your own needs layers, heads and dim, or its "
                     "config.json");
    }
    if (part.heads % spec.tp != 0 && spec.tp % part.heads != 0) {
      return Invalid("TP", spec.tp, " cannot share ", part.heads,
                     " KV heads; one number must divide the other");
    }
    for (const PartSpec& other : spec.parts) {
      if (Has(part.order, Axis::kPart) && Has(other.order, Axis::kPart) &&
          (part.heads != other.heads || part.dim != other.dim ||
           part.element != other.element)) {
        return Invalid("parts ", Quoted(part.name), " and ", Quoted(other.name),
                       " differ in heads, dim or type, so they cannot share a ",
                       "tensor; give an order without the axis `part`");
      }
    }
  }
  if (spec.pp > spec.layers) {
    return Invalid("PP", spec.pp, " has more stages than the model's ",
                   spec.layers, " layers");
  }
  for (int64_t stage = 0; stage < spec.pp; ++stage) {
    if (spec.LayersOf(stage).empty()) {
      return Invalid("stage ", stage, " of PP", spec.pp,
                     " has no layer that keeps tokens; use fewer stages, or "
                     "other layer_types");
    }
  }
  if (spec.ranks() > kMaxRanks) {
    return Invalid("TP times PP times CP is ", spec.ranks(),
                   "; the limit here is ", kMaxRanks);
  }
  return absl::OkStatus();
}

}  // namespace

int64_t PoolSpec::CountLayers(Keeps keeps) const {
  int64_t count = 0;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (LayerKeeps(layer) == keeps) ++count;
  }
  return count;
}

std::vector<int> PoolSpec::LayersOf(int64_t stage) const {
  std::vector<int> numbers;
  for (int layer = stage * layers / pp; layer < (stage + 1) * layers / pp;
       ++layer) {
    if (LayerKeeps(layer) != Keeps::kNone) numbers.push_back(layer);
  }
  return numbers;
}

int64_t PoolSpec::TokenBytes() const {
  int64_t bytes = 0;
  for (const PartSpec& part : parts) {
    bytes += part.heads * part.dim / part.element.packed * part.element.bytes;
  }
  return bytes * (layers - CountLayers(Keeps::kNone));
}

std::string PoolSpec::Summary() const {
  std::string text = Cat(Printable(model), ", ", layout, ", TP", tp);
  if (pp > 1) text += Cat(", PP", pp);
  if (cp > 1) text += Cat(", CP", cp, " in blocks of ", token_block);
  text +=
      page_size == 0 ? ", one page a sequence" : Cat(", pages of ", page_size);
  std::string previous;
  for (const PartSpec& part : parts) {
    std::string type(part.element.name);
    if (part.scale != 1) type += Cat(" with scale ", part.scale);
    if (type != previous) text += (previous.empty() ? ", " : " and ") + type;
    previous = type;
  }
  return text;
}

absl::StatusOr<PoolSpec> Resolve(const PoolDraft& draft,
                                 const PoolSpec* other) {
  const PoolSpec model = ModelOf(draft, other);
  std::vector<PartDraft> parts = draft.parts;
  if (parts.empty()) {
    for (const PartSpec& part : model.parts) parts.push_back({part.name});
  }
  const LayoutPreset& layout =
      draft.layout != nullptr
          ? *draft.layout
          : *FindLayout(parts[0].name == "latent" ? "mla" : "vllm");
  PoolSpec spec{.model = model.model,
                .layout = layout.names[0],
                .layers = draft.layers.value_or(model.layers),
                .window = draft.window.value_or(model.window),
                .layer_types = draft.layer_types.empty() ? model.layer_types
                                                         : draft.layer_types,
                .state_bytes = draft.state_bytes.value_or(model.state_bytes),
                .model_element = draft.model_element ? draft.model_element
                                                     : model.model_element,
                .tp = draft.tp.value_or(1),
                .pp = draft.pp.value_or(1),
                .cp = draft.cp.value_or(1),
                .token_block = draft.token_block.value_or(1),
                .page_size = draft.page_size.value_or(layout.page_size),
                .pages = draft.pages,
                .memory = draft.memory};
  for (const PartDraft& own : parts) {
    KVFERRY_ASSIGN_OR_RETURN(
        PartSpec part,
        ResolvePart(own, draft.every_part, spec.model_element, model, layout));
    if (part.order.empty() ||
        (part.order != layout.order && part.order != layout.value_order)) {
      spec.layout = "custom";
    }
    spec.parts.push_back(std::move(part));
  }
  KVFERRY_RETURN_IF_ERROR(Check(spec));
  return spec;
}

absl::StatusOr<PoolSpec> ParseSpec(const std::string& words,
                                   const PoolSpec* other) {
  PoolDraft draft;
  KVFERRY_RETURN_IF_ERROR(SetWords(draft, words));
  return Resolve(draft, other);
}

}  // namespace kvferry::trial
