#include "server/yaml_file.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"

namespace kvferry::yaml {
namespace {

constexpr size_t kMaxFileBytes = 64 << 10;
constexpr int kMaxMerges = 64;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid("cannot open it: ", LastError());
  std::string text(kMaxFileBytes + 1, '\0');
  text.resize(file.read(text.data(), text.size()).gcount());
  if (file.bad()) return Invalid("cannot read it: ", LastError());
  if (text.size() > kMaxFileBytes) {
    return Invalid("the file takes at most ", kMaxFileBytes >> 10, " KiB");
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

}  // namespace

absl::StatusOr<YAML::Node> ReadFile(const std::string& path) {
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
  if (documents.size() > 1) {
    return At(documents[1].Mark(),
              Invalid("a second document starts; a file holds one"));
  }
  return documents.empty() ? YAML::Node() : documents[0];
}

absl::Status At(const YAML::Mark& mark, const absl::Status& status) {
  return Annotate(Cat("line ", mark.line + 1), status);
}

std::string Text(const YAML::Node& scalar) {
  return std::string(absl::StripAsciiWhitespace(scalar.Scalar()));
}

absl::StatusOr<Entries> Mappings::Read(const YAML::Node& node,
                                       const FindKey& find_key) {
  if (!node.IsMap()) {
    return At(node.Mark(),
              Invalid("expected lines of the form `key: value`, as in `",
                      example_, "`"));
  }
  Entries entries;
  Entries merged;
  for (const auto& pair : node) {
    const YAML::Mark mark = pair.first.Mark();
    if (pair.first.Scalar() == "<<") {
      if (++merges_ > kMaxMerges) {
        return At(mark, Invalid("more than ", kMaxMerges, " merges with <<"));
      }
      KVFERRY_ASSIGN_OR_RETURN(Entries more, Read(pair.second, find_key));
      merged.merge(more);
      continue;
    }
    const auto key = find_key(pair.first.Scalar());
    KVFERRY_RETURN_IF_ERROR(At(mark, key.status()));
    KVFERRY_RETURN_IF_ERROR(Add(entries, *key, {mark, pair.second}));
  }
  entries.merge(merged);
  return entries;
}

absl::Status Add(Entries& entries, const std::string& key, const Entry& entry) {
  const auto [other, fresh] = entries.emplace(key, entry);
  if (fresh) return absl::OkStatus();
  const auto [first, second] =
      std::minmax(other->second.mark, entry.mark,
                  [](const auto& a, const auto& b) { return a.pos < b.pos; });
  return At(second, Invalid(key, " was already set on line ", first.line + 1));
}

}  // namespace kvferry::yaml
