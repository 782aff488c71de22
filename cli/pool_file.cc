#include "cli/pool_file.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/base/status.h"
#include "bench/text.h"
#include "yaml-cpp/yaml.h"

namespace kvferry::cli {
namespace {

using bench::PoolDraft;

constexpr size_t kMaxFileBytes = 64 << 10;
constexpr int kMaxMerges = 64;

absl::Status At(const YAML::Mark& mark, const absl::Status& status) {
  return Annotate(Cat("line ", mark.line + 1), status);
}

std::string Text(const YAML::Node& scalar) {
  return std::string(absl::StripAsciiWhitespace(scalar.Scalar()));
}

absl::StatusOr<std::vector<std::string>> Values(const std::string& key,
                                                const YAML::Node& node) {
  std::vector<std::string> values;
  if (node.IsSequence()) {
    for (const YAML::Node& item : node) {
      if (!item.IsScalar()) return Invalid(key, " must list plain values");
      values.push_back(Text(item));
    }
  } else if (node.IsMap()) {
    return Invalid(key, " takes a value or a list, not keys of its own");
  } else if (node.IsNull() || Text(node).empty()) {
    return Invalid(key, " has no value");
  } else if (key == "order" || key == "strides" || key == "parts") {
    values = absl::StrSplit(node.Scalar(), absl::ByAnyChar(", \t\n"),
                            absl::SkipEmpty());
  } else {
    values.push_back(Text(node));
  }
  return values;
}

struct Entry {
  YAML::Mark mark;
  YAML::Node value;
};
using Entries = std::map<std::string, Entry>;

// A mapping's entries by their keys' own names, with those that "<<" merges in.
absl::StatusOr<Entries> ReadEntries(const YAML::Node& node, int& merges) {
  if (!node.IsMap()) {
    return At(node.Mark(),
              Invalid("expected lines of the form `key: value`, as in "
                      "`model: llama-3.1-8b`"));
  }
  Entries entries;
  Entries merged;
  for (const auto& pair : node) {
    const YAML::Mark mark = pair.first.Mark();
    if (pair.first.Scalar() == "<<") {
      if (++merges > kMaxMerges) {
        return At(mark, Invalid("more than ", kMaxMerges, " merges with <<"));
      }
      KVFERRY_ASSIGN_OR_RETURN(Entries more, ReadEntries(pair.second, merges));
      merged.merge(more);
      continue;
    }
    const auto key = bench::FindKey(pair.first.Scalar());
    KVFERRY_RETURN_IF_ERROR(At(mark, key.status()));
    const auto [first, fresh] = entries.emplace(*key, Entry{mark, pair.second});
    if (!fresh) {
      return At(mark, Invalid(*key, " was already set on line ",
                              first->second.mark.line + 1));
    }
  }
  entries.merge(merged);
  return entries;
}

template <typename Draft>
absl::Status SetEntry(Draft& draft, const std::string& key,
                      const Entry& entry) {
  const auto values = Values(key, entry.value);
  return At(entry.mark,
            values.ok() ? bench::Set(draft, key, *values) : values.status());
}

// `parts` as a mapping from each name to the part's own keys.
absl::Status SetParts(PoolDraft& pool, const Entry& parts, int& merges) {
  std::vector<std::string> names;
  for (const auto& pair : parts.value) names.push_back(Text(pair.first));
  KVFERRY_RETURN_IF_ERROR(At(parts.mark, bench::Set(pool, "parts", names)));
  auto next = pool.parts.begin();
  for (const auto& pair : parts.value) {
    bench::PartDraft& part = *next++;
    if (pair.second.IsNull()) continue;
    KVFERRY_ASSIGN_OR_RETURN(const Entries own,
                             ReadEntries(pair.second, merges));
    for (const auto& [key, entry] : own) {
      KVFERRY_RETURN_IF_ERROR(SetEntry(part, key, entry));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid("cannot open it: ", LastError());
  std::string text(kMaxFileBytes + 1, '\0');
  text.resize(file.read(text.data(), text.size()).gcount());
  if (file.bad()) return Invalid("cannot read it: ", LastError());
  if (text.size() > kMaxFileBytes) {
    return Invalid("a pool file takes at most ",
                   bench::FormatBytes(kMaxFileBytes));
  }
  // UTF-16 has zero bytes, and is left to the parser.
  if (text.find('\0') != std::string::npos) return text;
  // Text pasted from a web page has no-break spaces, curly quotes and the
  // fences of a code block, which become comments.
  return absl::StrReplaceAll(text, {{"\r\n", "\n"},
                                    {"\r", "\n"},
                                    {"```", "#"},
                                    {"\u00a0", " "},
                                    {"\u2018", "'"},
                                    {"\u2019", "'"},
                                    {"\u201c", "\""},
                                    {"\u201d", "\""}});
}

absl::Status ReadFile(const std::string& path, PoolDraft& pool) {
  KVFERRY_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  std::vector<YAML::Node> documents;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    if (const size_t tab = text.find("\n\t"); tab != std::string::npos) {
      return Invalid("line ",
                     std::count(text.begin(), text.begin() + tab, '\n') + 2,
                     ": YAML is indented with spaces, not tabs");
    }
    return At(error.mark, Invalid("this is not valid YAML: ", error.msg));
  }
  if (documents.empty()) {
    return Invalid("it is empty; start with a line like `model: llama-3.1-8b`");
  }
  if (documents.size() > 1) {
    return At(documents[1].Mark(),
              Invalid("a second document starts; a file holds one pool"));
  }
  int merges = 0;
  KVFERRY_ASSIGN_OR_RETURN(const Entries entries,
                           ReadEntries(documents[0], merges));
  for (const auto& [key, entry] : entries) {
    KVFERRY_RETURN_IF_ERROR(key == "parts" && entry.value.IsMap()
                                ? SetParts(pool, entry, merges)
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
  PoolDraft trial;
  if (bench::SetWords(trial, argument).ok()) return 0;
  const std::string first = argument.substr(0, argument.find(':'));
  const bool path =
      first.starts_with('/') || first.starts_with('.') ||
      (access(first.c_str(), F_OK) == 0 && !bench::SetWords(trial, first).ok());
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
  KVFERRY_RETURN_IF_ERROR(bench::SetWords(pool, argument.substr(path.size())));
  return pool;
}

}  // namespace kvferry::cli
