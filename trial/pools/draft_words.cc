#include "trial/pools/draft.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"

namespace kvferry::trial {
namespace {

std::string AsValue(std::string name) {
  std::ranges::replace_if(
      name,
      [](char c) {
        return std::string_view(":, \t+=").find(c) != std::string_view::npos;
      },
      '_');
  return name;
}

template <typename Enum>
std::string Listed(const std::vector<Enum>& values,
                   const std::vector<std::string>& names) {
  return absl::StrJoin(values, "+", [&](std::string* text, Enum value) {
    *text += names[static_cast<int>(value)];
  });
}

// Collects words, and leaves out the keys that have no value.
struct Writer {
  void Add(const std::string& key, const std::string& value) {
    if (!value.empty()) words += Cat(":", key, "=", value);
  }
  void Add(const std::string& key, const std::optional<int64_t>& number) {
    if (number) Add(key, Cat(*number));
  }
  void Add(const std::string& key, const std::optional<plan::Element>& type) {
    if (type) Add(key, std::string(type->name));
  }
  void Add(const std::string& prefix, const PartDraft& part) {
    Add(prefix + "heads", part.heads);
    Add(prefix + "dim", part.dim);
    Add(prefix + "x", part.x);
    Add(prefix + "offset", part.offset);
    Add(prefix + "dtype", part.element);
    Add(prefix + "order", Listed(part.order, AxisNames()));
    Add(prefix + "strides", absl::StrJoin(part.strides, "+"));
    if (!part.scale) return;
    std::string scale = absl::StrFormat("%.9g", *part.scale);
    std::erase(scale, '+');
    Add(prefix + "scale", scale);
  }

  std::string words;
};

}  // namespace

std::string ToWords(const PoolDraft& pool) {
  Writer writer;
  writer.Add("model", AsValue(pool.model));
  if (pool.layout != nullptr) writer.Add("layout", pool.layout->names[0]);
  if (pool.memory) writer.Add("memory", Name(*pool.memory));
  writer.Add("layers", pool.layers);
  writer.Add("tp", pool.tp);
  writer.Add("pp", pool.pp);
  writer.Add("cp", pool.cp);
  writer.Add("token_block", pool.token_block);
  writer.Add("page_size", pool.page_size);
  writer.Add("pages", pool.pages);
  writer.Add("window", pool.window);
  writer.Add("state_bytes", pool.state_bytes);
  writer.Add("layer_types", Listed(pool.layer_types, KeepsNames()));
  writer.Add("model_dtype", pool.model_element);
  writer.Add("", pool.every_part);
  std::vector<std::string> names;
  names.reserve(pool.parts.size());
  for (const PartDraft& part : pool.parts) names.push_back(AsValue(part.name));
  writer.Add("parts", absl::StrJoin(names, "+"));
  for (const PartDraft& part : pool.parts) {
    writer.Add(AsValue(part.name) + "/", part);
  }
  return writer.words;
}

}  // namespace kvferry::trial
