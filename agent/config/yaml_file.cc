#include "agent/config/yaml_file.h"

#include <yaml.h>

#include <algorithm>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "agent/base/words.h"

namespace kvferry::yaml {
namespace {

constexpr int kMaxMerges = 64;
constexpr int kMaxDepth = 32;

absl::StatusOr<std::string> ReadBytes(const std::string& path, size_t most) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return Invalid("cannot open it: ", LastError());
  std::string bytes(most + 1, '\0');
  bytes.resize(file.read(bytes.data(), bytes.size()).gcount());
  if (file.bad()) return Invalid("cannot read it: ", LastError());
  if (bytes.size() <= most) return bytes;
  return Invalid("the file takes at most ", most >> 10, " KiB");
}

bool MeansNull(const std::string& plain) {
  return plain.empty() || plain == "~" || absl::EqualsIgnoreCase(plain, "null");
}

std::string TextOf(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

// Builds nodes from the parser's events, which bounds their depth and leaves no
// way for an alias to make a cycle.
class Composer {
 public:
  explicit Composer(const std::string& bytes) : bytes_(bytes) {
    yaml_parser_initialize(&parser_);
    yaml_parser_set_input_string(
        &parser_, reinterpret_cast<const yaml_char_t*>(bytes.data()),
        bytes.size());
  }
  Composer(const Composer&) = delete;
  ~Composer() { yaml_parser_delete(&parser_); }

  // Null at the end of the file, or of the collection that is open.
  absl::StatusOr<NodePtr> Next(int depth = 0) {
    yaml_event_t event;
    if (yaml_parser_parse(&parser_, &event) == 0) return Error();
    const absl::Cleanup free = [&] { yaml_event_delete(&event); };
    Node node{.line = static_cast<int>(event.start_mark.line) + 1};
    std::string anchor;
    switch (event.type) {
      case YAML_STREAM_START_EVENT:
      case YAML_DOCUMENT_START_EVENT:
      case YAML_DOCUMENT_END_EVENT:
        return Next(depth);
      case YAML_ALIAS_EVENT:
        return Alias(TextOf(event.data.alias.anchor), node.line);
      case YAML_SCALAR_EVENT: {
        const auto& scalar = event.data.scalar;
        anchor = TextOf(scalar.anchor);
        node.text.assign(reinterpret_cast<const char*>(scalar.value),
                         scalar.length);
        absl::StripAsciiWhitespace(&node.text);
        if (scalar.plain_implicit == 0 || !MeansNull(node.text)) {
          node.kind = Node::Kind::kScalar;
        }
        break;
      }
      case YAML_SEQUENCE_START_EVENT:
        anchor = TextOf(event.data.sequence_start.anchor);
        node.kind = Node::Kind::kSequence;
        KVFERRY_RETURN_IF_ERROR(Fill(node, depth));
        break;
      case YAML_MAPPING_START_EVENT:
        anchor = TextOf(event.data.mapping_start.anchor);
        node.kind = Node::Kind::kMapping;
        KVFERRY_RETURN_IF_ERROR(Fill(node, depth));
        break;
      default:
        return nullptr;
    }
    return anchors_[anchor] = std::make_shared<const Node>(std::move(node));
  }

 private:
  absl::Status Fill(Node& node, int depth) {
    if (depth == kMaxDepth) {
      return At(node.line, Invalid("it is nested over ", kMaxDepth, " deep"));
    }
    while (true) {
      KVFERRY_ASSIGN_OR_RETURN(NodePtr item, Next(depth + 1));
      if (item == nullptr) return absl::OkStatus();
      if (node.is(Node::Kind::kSequence)) {
        node.items.push_back(std::move(item));
        continue;
      }
      KVFERRY_ASSIGN_OR_RETURN(NodePtr value, Next(depth + 1));
      node.pairs.emplace_back(std::move(item), std::move(value));
    }
  }

  absl::StatusOr<NodePtr> Alias(const std::string& name, int line) const {
    const auto found = anchors_.find(name);
    if (found != anchors_.end()) return found->second;
    return At(line, Invalid("no anchor ", Quoted(name),
                            " comes before this alias; put a value that "
                            "starts with * in quotes"));
  }

  absl::Status Error() const {
    if (parser_.error == YAML_READER_ERROR) {
      const auto before =
          std::string_view(bytes_).substr(0, parser_.problem_offset);
      return At(std::ranges::count(before, '\n') + 1,
                Invalid(parser_.problem, "; save the file as UTF-8 text"));
    }
    const size_t line = parser_.problem_mark.line + 1;
    const size_t start = parser_.context_mark.line + 1;
    const std::string context =
        parser_.context == nullptr ? ""
        : start == line
            ? Cat(" ", parser_.context)
            : Cat(" ", parser_.context, " that starts on line ", start);
    return At(line, Invalid("this is not valid YAML: ",
                            parser_.problem != nullptr ? parser_.problem : "",
                            context,
                            "; close each quote and bracket, and indent with "
                            "spaces, not tabs"));
  }

  const std::string& bytes_;
  yaml_parser_t parser_;
  std::map<std::string, NodePtr> anchors_;
};

}  // namespace

absl::StatusOr<NodePtr> ReadFile(const std::string& path, size_t most) {
  KVFERRY_ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(path, most));
  Composer composer(bytes);
  NodePtr only = std::make_shared<const Node>();
  while (true) {
    KVFERRY_ASSIGN_OR_RETURN(NodePtr document, composer.Next());
    if (document == nullptr) return only;
    if (document->is(Node::Kind::kNull)) continue;
    if (!only->is(Node::Kind::kNull)) {
      return At(document->line,
                Invalid("a second document starts; a file holds one"));
    }
    only = std::move(document);
  }
}

std::string Write(const std::string& text) {
  const bool plain =
      !MeansNull(text) && !text.ends_with(':') && text != "-" &&
      std::ranges::all_of(text, [](char c) {
        return absl::ascii_isalnum(c) || absl::StrContains("/._-:", c);
      });
  if (plain) return text;
  // YAML's escapes in double quotes include those that Printable writes.
  return Cat(
      "\"",
      Printable(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}})),
      "\"");
}

absl::Status At(int line, const absl::Status& status) {
  return Annotate(Cat("line ", line), status);
}

absl::StatusOr<Entries> Mappings::Read(const Node& node,
                                       const FindKey& find_key) {
  if (!node.is(Node::Kind::kMapping)) {
    return At(node.line,
              Invalid("expected lines of the form `key: value`, as in `",
                      example_, "`"));
  }
  Entries entries;
  Entries merged;
  for (const auto& [typed, value] : node.pairs) {
    if (typed->text == "<<") {
      if (++merges_ > kMaxMerges) {
        return At(typed->line,
                  Invalid("more than ", kMaxMerges, " merges with <<"));
      }
      KVFERRY_ASSIGN_OR_RETURN(Entries more, Read(*value, find_key));
      merged.merge(more);
      continue;
    }
    const auto key = find_key(typed->text);
    KVFERRY_RETURN_IF_ERROR(At(typed->line, key.status()));
    KVFERRY_RETURN_IF_ERROR(Add(entries, *key, {typed->line, value}));
  }
  entries.merge(merged);
  return entries;
}

absl::Status Add(Entries& entries, const std::string& key, const Entry& entry) {
  const auto [other, fresh] = entries.emplace(key, entry);
  if (fresh) return absl::OkStatus();
  const auto [first, second] = std::minmax(other->second.line, entry.line);
  return At(second, Invalid(key, " was already set on line ", first));
}

}  // namespace kvferry::yaml
