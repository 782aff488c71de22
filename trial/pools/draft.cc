#include "trial/pools/draft.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/plan/geometry.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kMaxStride = int64_t{1} << 40;

// Each key, then its aliases. Those of a model's config.json are among them.
const std::vector<Names>& Keys() {
  static const std::vector<Names> keys = {
      {"model"},
      {"layout"},
      {"tp", "tensor_parallel_size", "tp_size"},
      {"pp", "pipeline_parallel_size", "pp_size"},
      {"cp", "dcp", "context_parallel_size", "decode_context_parallel_size"},
      {"token_block", "interleave", "cp_kv_cache_interleave_size"},
      {"page_size", "page", "block_size"},
      {"dtype", "type", "kv_cache_dtype"},
      {"scale"},
      {"layers", "num_hidden_layers", "num_layers"},
      {"heads", "kv_heads", "num_key_value_heads", "num_kv_heads"},
      {"dim", "head_dim", "head_size"},
      {"window", "sliding_window"},
      {"layer_types"},
      {"state_bytes"},
      {"model_dtype"},
      {"pages", "num_pages", "num_blocks"},
      {"memory"},
      {"parts"},
      {"order"},
      {"strides"},
      {"offset"},
      {"x"},
  };
  return keys;
}

Names Flatten(const std::vector<Names>& groups) {
  Names all;
  for (const Names& names : groups) {
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

// The first name of the group that has `word`, or else `word`.
std::string OwnName(const std::vector<Names>& groups, const std::string& word) {
  for (const Names& names : groups) {
    for (const std::string& name : names) {
      if (Fold(name) == Fold(word)) return names[0];
    }
  }
  return word;
}

absl::StatusOr<plan::Element> FindType(const std::string& word) {
  auto element =
      plan::FindElement(OwnName(Types(), absl::AsciiStrToLower(word)));
  if (element.ok()) return element;
  return UnknownName("type", word, Flatten(Types()),
                     "name a Hurray type, such as bfloat16 or float8_e4m3");
}

absl::StatusOr<Order> ParseOrder(const Names& words) {
  Order order;
  for (const std::string& word : words) {
    KVFERRY_ASSIGN_OR_RETURN(const size_t axis,
                             Choose("axis", word, AxisNames()));
    if (std::ranges::count(order, static_cast<Axis>(axis)) > 0) {
      return Invalid("order has the axis ", AxisNames()[axis], " twice");
    }
    order.push_back(static_cast<Axis>(axis));
  }
  for (const Axis axis : {Axis::kPage, Axis::kSlot, Axis::kHead, Axis::kDim}) {
    if (std::ranges::count(order, axis) == 0) {
      return Invalid("order lacks the axis ",
                     AxisNames()[static_cast<int>(axis)],
                     "; it needs page, slot, head and dim");
    }
  }
  return order;
}

absl::StatusOr<std::vector<int64_t>> ParseStrides(const Names& words) {
  if (words.size() != 4 && words.size() != 5) {
    return Invalid(
        "strides needs 4 numbers, for [page, slot, head, dim], or 5 ",
        "with x, but has ", words.size());
  }
  std::vector<int64_t> strides;
  for (const std::string& word : words) {
    KVFERRY_ASSIGN_OR_RETURN(
        strides.emplace_back(),
        ParseNumber("a stride", word, -kMaxStride, kMaxStride));
  }
  return strides;
}

absl::StatusOr<std::string> Single(const std::string& key,
                                   const Names& values) {
  if (values.size() == 1) return values[0];
  return Invalid(key, " takes one value, not ", values.size());
}

absl::Status SetNumber(std::optional<int64_t>& field, const std::string& key,
                       const Names& values, int64_t least, int64_t most) {
  KVFERRY_ASSIGN_OR_RETURN(const std::string value, Single(key, values));
  KVFERRY_ASSIGN_OR_RETURN(field, ParseNumber(key, value, least, most));
  return absl::OkStatus();
}

absl::Status SetKey(PoolDraft& pool, const std::string& word,
                    const std::string& value) {
  const size_t slash = word.rfind('/');
  KVFERRY_ASSIGN_OR_RETURN(const std::string key,
                           FindKey(word.substr(slash + 1)));
  const Names values = absl::StrSplit(value, '+');
  if (slash == std::string::npos) return Set(pool, key, values);
  const std::string name = absl::AsciiStrToLower(word.substr(0, slash));
  const auto part = std::ranges::find(pool.parts, name, &PartDraft::name);
  if (part != pool.parts.end()) return Set(*part, key, values);
  return Invalid("there is no part ", Quoted(name),
                 "; list it first, as in parts=key+value");
}

absl::Status SetWord(PoolDraft& pool, const std::string& word) {
  if (const size_t at = word.find('='); at != std::string::npos) {
    return SetKey(pool, word.substr(0, at), word.substr(at + 1));
  }
  if (FindModel(word.substr(0, word.find('@'))) != nullptr) {
    return Set(pool, "model", {word});
  }
  if (FindLayout(word) != nullptr) return Set(pool, "layout", {word});
  if (FindType(word).ok()) return Set(pool, "dtype", {word});
  const size_t digit = std::min(word.find_first_of("0123456789"), word.size());
  if (FindKey(word.substr(0, digit)).ok()) {
    return SetKey(pool, word.substr(0, digit), word.substr(digit));
  }
  Names names;
  if (digit < word.size() &&
      std::all_of(word.begin() + digit, word.end(), absl::ascii_isdigit)) {
    for (const char* key : {"tp", "pp", "cp", "page"}) {
      names.push_back(key + word.substr(digit));
    }
  }
  return UnknownName(
      "name", word.substr(0, word.find('@')),
      Flatten({names, ModelNames(), LayoutNames(), Flatten(Types())}),
      "`kvferry presets` lists the names. For another model, give its "
      "config.json, or model=NAME:layers=N:heads=N:dim=N");
}

}  // namespace

bool TakesList(const std::string& key) {
  return key == "order" || key == "strides" || key == "parts" ||
         key == "layer_types";
}

absl::StatusOr<std::string> FindKey(const std::string& key) {
  std::string own = OwnName(Keys(), key);
  Names listed;
  for (const Names& names : Keys()) {
    if (names[0] == own) return own;
    listed.push_back(names[0]);
  }
  return UnknownName("key", key, listed);
}

absl::Status Set(PartDraft& part, const std::string& key, const Names& values) {
  const auto number = [&](auto& field, int64_t least, int64_t most) {
    return SetNumber(field, key, values, least, most);
  };
  if (key == "heads") return number(part.heads, 1, 1 << 12);
  if (key == "dim") return number(part.dim, 1, 1 << 20);
  if (key == "x") return number(part.x, 1, 1 << 20);
  if (key == "offset") return number(part.offset, 0, kMaxStride);
  if (key == "order") {
    KVFERRY_ASSIGN_OR_RETURN(part.order, ParseOrder(values));
  } else if (key == "strides") {
    KVFERRY_ASSIGN_OR_RETURN(part.strides, ParseStrides(values));
  } else if (key == "dtype") {
    KVFERRY_ASSIGN_OR_RETURN(const std::string value, Single(key, values));
    KVFERRY_ASSIGN_OR_RETURN(part.element, FindType(value));
  } else if (key == "scale") {
    KVFERRY_ASSIGN_OR_RETURN(const std::string value, Single(key, values));
    float scale = 0;
    if (!absl::SimpleAtof(value, &scale) || !std::isfinite(scale) ||
        scale <= 0) {
      return Invalid("scale is ", Quoted(value),
                     ", but must be a positive number, such as 0.5");
    }
    part.scale = scale;
  } else {
    return Invalid(key, " is the same for the whole pool, so set it outside ",
                   "`parts`");
  }
  return absl::OkStatus();
}

absl::Status Set(PoolDraft& pool, const std::string& key, const Names& values) {
  const auto number = [&](auto& field, int64_t least, int64_t most) {
    return SetNumber(field, key, values, least, most);
  };
  if (key == "layers") return number(pool.layers, 1, 1024);
  if (key == "tp") return number(pool.tp, 1, 128);
  if (key == "pp") return number(pool.pp, 1, 128);
  if (key == "cp") return number(pool.cp, 1, 128);
  if (key == "token_block")
    return number(pool.token_block, 1, plan::kMaxTokens);
  if (key == "page_size") return number(pool.page_size, 1, plan::kMaxTokens);
  if (key == "pages") return number(pool.pages, 1, plan::kMaxPages);
  if (key == "window") return number(pool.window, 0, plan::kMaxTokens);
  if (key == "state_bytes") return number(pool.state_bytes, 0, kMaxStride);
  if (key == "layer_types") {
    pool.layer_types.clear();
    for (const std::string& name : values) {
      KVFERRY_ASSIGN_OR_RETURN(const size_t index,
                               Choose("layer type", name, KeepsNames()));
      pool.layer_types.push_back(static_cast<Keeps>(index));
    }
    return absl::OkStatus();
  }
  if (key == "parts") {
    if (values.empty() || values.size() > plan::kMaxParts) {
      return Invalid("a pool has 1 to ", plan::kMaxParts, " parts, not ",
                     values.size());
    }
    pool.parts.clear();
    for (const std::string& name : values) {
      pool.parts.push_back({.name = absl::AsciiStrToLower(name)});
    }
    return absl::OkStatus();
  }
  if (key != "model" && key != "layout" && key != "memory" &&
      key != "model_dtype") {
    return Set(pool.every_part, key, values);
  }
  KVFERRY_ASSIGN_OR_RETURN(const std::string value, Single(key, values));
  if (key == "model") {
    pool.model = value;
  } else if (key == "model_dtype") {
    KVFERRY_ASSIGN_OR_RETURN(pool.model_element, FindType(value));
  } else if (key == "memory") {
    KVFERRY_ASSIGN_OR_RETURN(pool.memory, FindMemoryKind(value));
  } else {
    pool.layout = FindLayout(value);
    if (pool.layout == nullptr) {
      return UnknownName("layout", value, LayoutNames(),
                         "`kvferry presets` lists the layouts");
    }
  }
  return absl::OkStatus();
}

absl::Status SetWords(PoolDraft& pool, const std::string& words) {
  const Names split =
      absl::StrSplit(words, absl::ByAnyChar(":, \t"), absl::SkipEmpty());
  for (const std::string& word : split) {
    KVFERRY_RETURN_IF_ERROR(SetWord(pool, word));
  }
  return absl::OkStatus();
}

}  // namespace kvferry::trial
