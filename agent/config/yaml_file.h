// YAML files, read by libyaml as they are. Errors name their line.
#ifndef KVFERRY_AGENT_CONFIG_YAML_FILE_H_
#define KVFERRY_AGENT_CONFIG_YAML_FILE_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kvferry::yaml {

struct Node;
using NodePtr = std::shared_ptr<const Node>;  // An alias shares its anchor's.

struct Node {
  enum class Kind { kNull, kScalar, kSequence, kMapping };

  bool is(Kind other) const { return kind == other; }

  Kind kind = Kind::kNull;
  int line = 1;
  std::string text;            // Of a scalar, without the spaces around it.
  std::vector<NodePtr> items;  // Of a sequence.
  std::vector<std::pair<NodePtr, NodePtr>> pairs;  // Of a mapping.
};

inline constexpr size_t kMaxFileBytes = 64 << 10;

// The file's one document. An empty file gives a null node.
absl::StatusOr<NodePtr> ReadFile(const std::string& path,
                                 size_t most = kMaxFileBytes);

// A scalar as ReadFile would read it back.
std::string Write(const std::string& text);

absl::Status At(int line, const absl::Status& status);

struct Entry {
  int line;
  NodePtr value;
};
using Entries = std::map<std::string, Entry>;

// Reads the mappings of one file, within one limit on merges.
class Mappings {
 public:
  // Gives the name of the key that was typed, or an error.
  using FindKey =
      std::function<absl::StatusOr<std::string>(const std::string&)>;

  // `example` is a line to show where there is no mapping.
  explicit Mappings(std::string example) : example_(std::move(example)) {}

  // By the keys' own names, with the entries that "<<" merges in.
  absl::StatusOr<Entries> Read(const Node& node, const FindKey& find_key);

 private:
  const std::string example_;
  int merges_ = 0;
};

// An error if `entries` has the key already.
absl::Status Add(Entries& entries, const std::string& key, const Entry& entry);

}  // namespace kvferry::yaml

#endif  // KVFERRY_AGENT_CONFIG_YAML_FILE_H_
