#include "trial/pools/catalog.h"

#include "trial/text.h"

namespace kvferry::trial {
namespace {

template <typename Preset>
const Preset* Find(const std::vector<Preset>& presets,
                   const std::string& name) {
  for (const Preset& preset : presets) {
    for (const std::string& own : preset.names) {
      if (Fold(own) == Fold(name)) return &preset;
    }
  }
  return nullptr;
}

template <typename Preset>
std::vector<std::string> AllNames(const std::vector<Preset>& presets) {
  std::vector<std::string> names;
  for (const Preset& preset : presets) {
    names.insert(names.end(), preset.names.begin(), preset.names.end());
  }
  return names;
}

}  // namespace

const std::vector<std::string>& AxisNames() {
  static const std::vector<std::string> names = {
      "layer", "part", "page", "slot", "head", "dim", "x"};
  return names;
}

const std::vector<std::string>& KeepsNames() {
  static const std::vector<std::string> names = {"full", "window", "none"};
  return names;
}

LayerTypes FullEvery(int64_t period, Keeps others) {
  LayerTypes types(period, others);
  types.back() = Keeps::kAll;
  return types;
}

std::string FormatOrder(const Order& order) {
  std::string text = "[";
  for (const Axis axis : order) {
    if (text.size() > 1) text += ", ";
    text += AxisNames()[static_cast<int>(axis)];
  }
  return text + "]";
}

const std::vector<ModelPreset>& Models() {
  static const std::vector<ModelPreset> models = {
      {{"smollm2-135m", "smollm2", "smollm2-135m-instruct"}, 30, 3, 64},
      {{"qwen3-0.6b"}, 28, 8, 128},
      {{"qwen3-32b"}, 64, 8, 128},
      {{"qwen3-235b-a22b", "qwen3-235b"}, 94, 4, 128},
      {{"llama-3.1-8b", "llama-8b", "llama3-8b", "llama-3.1-8b-instruct"},
       32,
       8,
       128},
      {{"llama-3.1-70b", "llama-70b", "llama3-70b", "llama-3.1-70b-instruct"},
       80,
       8,
       128},
      {{"mistral-7b", "mistral-7b-v0.3", "mistral-7b-instruct-v0.3"},
       32,
       8,
       128},
      {{"gemma-3-27b", "gemma-3-27b-it"},
       62,
       16,
       128,
       {"key", "value"},
       1024,
       FullEvery(6)},
      {{"deepseek-v3", "deepseek", "deepseek-r1"}, 61, 1, 576, {"latent"}},
      {{"gpt-oss-120b", "gpt-oss"}, 36, 8, 64, {"key", "value"}, 128},
  };
  return models;
}

const std::vector<LayoutPreset>& Layouts() {
  using enum Axis;
  static const std::vector<LayoutPreset> layouts = {
      {{"vllm-lbhnc", "vllm", "lbhnc", "packed-hnd"},
       {kPage, kHead, kSlot, kPart, kDim}},
      {{"vllm-lbnhc", "lbnhc", "packed-nhd"},
       {kPage, kSlot, kHead, kPart, kDim}},
      {{"vllm-lhbnc", "lhbnc"}, {kHead, kPage, kSlot, kPart, kDim}},
      {{"vllm-blhnc", "blhnc", "cross-layer"},
       {kPage, kLayer, kHead, kSlot, kPart, kDim}},
      {{"vllm-blnhc", "blnhc"}, {kPage, kLayer, kSlot, kHead, kPart, kDim}},
      {{"vllm-bhlnc", "bhlnc"}, {kPage, kHead, kLayer, kSlot, kPart, kDim}},
      {{"flash-attn-nhd", "flash-attn", "flash-attention"},
       {kPart, kPage, kSlot, kHead, kDim}},
      {{"flash-attn-hnd"}, {kPart, kPage, kHead, kSlot, kDim}},
      {{"flashinfer-nhd", "flashinfer", "nhd", "token-major"},
       {kPage, kPart, kSlot, kHead, kDim}},
      {{"flashinfer-hnd", "hnd", "head-major"},
       {kPage, kPart, kHead, kSlot, kDim}},
      {.names = {"vllm-cpu"},
       .order = {kPart, kPage, kHead, kDim, kSlot},
       .value_order = {kPart, kPage, kHead, kSlot, kDim}},
      {.names = {"rocm", "vllm-rocm"},
       .order = {kPage, kPart, kHead, kDim, kSlot, kX},
       .value_order = {kPage, kPart, kHead, kDim, kSlot}},
      {{"mla", "flash-mla"}, {kPage, kSlot, kHead, kDim}, 64},
      {{"sglang"}, {kPage, kSlot, kHead, kDim}, 1},
      {{"tensorrt-llm", "trtllm"},
       {kPage, kLayer, kPart, kHead, kSlot, kDim},
       32},
      {{"transformers", "hf"}, {kPage, kHead, kSlot, kDim}, 0},
      {{"transformers-paged", "hf-paged"}, {kPage, kSlot, kHead, kDim}, 256},
  };
  return layouts;
}

const ModelPreset* FindModel(const std::string& name) {
  return Find(Models(), name.substr(name.rfind('/') + 1));
}

const LayoutPreset* FindLayout(const std::string& name) {
  return Find(Layouts(), name);
}

std::vector<std::string> ModelNames() { return AllNames(Models()); }

std::vector<std::string> LayoutNames() { return AllNames(Layouts()); }

const std::vector<std::vector<std::string>>& Types() {
  static const std::vector<std::vector<std::string>> types = {
      {"bfloat16", "bf16"},
      {"float16", "fp16", "f16", "half"},
      {"float32", "fp32", "f32"},
      {"float8_e4m3", "fp8", "fp8_e4m3", "e4m3", "float8_e4m3fn"},
      {"float8_e5m2", "fp8_e5m2", "e5m2"},
      {"int8", "i8"},
  };
  return types;
}

}  // namespace kvferry::trial
