#include "trial/pools/pool_file.h"

#include <unistd.h>

#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "agent/config/yaml_file.h"
#include "trial/pools/model_config.h"
#include "trial/text.h"

namespace kvferry::trial {
namespace {

using yaml::At;
using yaml::Entries;
using yaml::Entry;
using Kind = yaml::Node::Kind;

// A quantized model's config.json can list every tensor.
constexpr size_t kMaxConfigBytes = 1 << 20;

// That of its folder, or of the file where that was renamed.
std::string NameOfModel(const std::filesystem::path& config) {
  std::error_code ignored;
  const auto whole =
      std::filesystem::absolute(config, ignored).lexically_normal();
  return absl::EqualsIgnoreCase(whole.filename().string(), "config.json")
             ? whole.parent_path().filename()
             : whole.stem();
}

absl::StatusOr<std::vector<std::string>> Values(const std::string& key,
                                                const yaml::Node& node) {
  std::vector<std::string> values;
  if (node.is(Kind::kSequence)) {
    for (const yaml::NodePtr& item : node.items) {
      if (!item->is(Kind::kScalar))
        return Invalid(key, " must list plain values");
      values.push_back(item->text);
    }
  } else if (node.is(Kind::kMapping)) {
    return Invalid(key, " takes a value or a list, not keys of its own");
  } else if (node.is(Kind::kNull) || node.text.empty()) {
    return Invalid(key, " has no value");
  } else if (TakesList(key)) {
    values =
        absl::StrSplit(node.text, absl::ByAnyChar(", \t\n"), absl::SkipEmpty());
  } else {
    values.push_back(node.text);
  }
  return values;
}

template <typename Draft>
absl::Status SetEntry(Draft& draft, const std::string& key,
                      const Entry& entry) {
  const auto values = Values(key, *entry.value);
  return At(entry.line,
            values.ok() ? Set(draft, key, *values) : values.status());
}

// `parts` as a mapping from each name to the part's own keys.
absl::Status SetParts(PoolDraft& pool, const Entry& parts,
                      yaml::Mappings& mappings) {
  std::vector<std::string> names;
  for (const auto& pair : parts.value->pairs) names.push_back(pair.first->text);
  KVFERRY_RETURN_IF_ERROR(At(parts.line, Set(pool, "parts", names)));
  auto next = pool.parts.begin();
  for (const auto& pair : parts.value->pairs) {
    PartDraft& part = *next++;
    if (pair.second->is(Kind::kNull)) continue;
    KVFERRY_ASSIGN_OR_RETURN(const Entries own,
                             mappings.Read(*pair.second, FindKey));
    for (const auto& [key, entry] : own) {
      KVFERRY_RETURN_IF_ERROR(SetEntry(part, key, entry));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadFile(std::filesystem::path path, PoolDraft& pool) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    path /= "config.json";
    if (!std::filesystem::exists(path, ignored)) {
      return Invalid("this folder has no config.json; name a model's folder");
    }
  }
  const bool json = absl::EndsWithIgnoreCase(path.string(), ".json");
  KVFERRY_ASSIGN_OR_RETURN(
      const yaml::NodePtr document,
      yaml::ReadFile(path, json ? kMaxConfigBytes : yaml::kMaxFileBytes));
  if (IsModelConfig(*document)) {
    pool.model = NameOfModel(path);
    return ReadModelConfig(*document, pool);
  }
  if (document->is(Kind::kNull)) {
    return Invalid("it is empty; start with a line like `model: llama-3.1-8b`");
  }
  yaml::Mappings mappings("model: llama-3.1-8b");
  KVFERRY_ASSIGN_OR_RETURN(const Entries entries,
                           mappings.Read(*document, FindKey));
  for (const auto& [key, entry] : entries) {
    KVFERRY_RETURN_IF_ERROR(key == "parts" && entry.value->is(Kind::kMapping)
                                ? SetParts(pool, entry, mappings)
                                : SetEntry(pool, key, entry));
  }
  return absl::OkStatus();
}

// How much of the argument's start is a path. A preset wins over a file or a
// folder that happens to have its name.
size_t PathLength(const std::string& argument) {
  const std::string lower = absl::AsciiStrToLower(argument) + ":";
  for (const std::string ending : {".yaml:", ".yml:", ".json:"}) {
    if (const size_t at = lower.rfind(ending); at != std::string::npos) {
      return at + ending.size() - 1;
    }
  }
  const std::string first = argument.substr(0, argument.find(':'));
  PoolDraft words;
  // "models/Qwen3-32B" is a preset too, but the folder knows better.
  const bool model_folder = absl::StrContains(first, '/') &&
                            access((first + "/config.json").c_str(), F_OK) == 0;
  if (model_folder) return first.size();
  if (SetWords(words, argument).ok()) return 0;
  const bool path =
      first.starts_with('/') || first.starts_with('.') ||
      (access(first.c_str(), F_OK) == 0 && !SetWords(words, first).ok());
  return path ? first.size() : 0;
}

}  // namespace

absl::StatusOr<PoolDraft> ReadPool(const std::string& argument) {
  if (argument.empty()) return Invalid("it is empty; name a preset or a file");
  PoolDraft pool;
  const std::string path = argument.substr(0, PathLength(argument));
  if (!path.empty()) {
    KVFERRY_RETURN_IF_ERROR(Annotate(path, ReadFile(path, pool)));
  }
  KVFERRY_RETURN_IF_ERROR(SetWords(pool, argument.substr(path.size())));
  return pool;
}

}  // namespace kvferry::trial
