// YAML files as people type them. Errors name their line.
#ifndef KVFERRY_SERVER_YAML_FILE_H_
#define KVFERRY_SERVER_YAML_FILE_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "yaml-cpp/yaml.h"

namespace kvferry::yaml {

// The file's one document. An empty file gives a null node.
absl::StatusOr<YAML::Node> ReadFile(const std::string& path);

absl::Status At(const YAML::Mark& mark, const absl::Status& status);

// Without the spaces around it.
std::string Text(const YAML::Node& scalar);

struct Entry {
  YAML::Mark mark;
  YAML::Node value;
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
  absl::StatusOr<Entries> Read(const YAML::Node& node, const FindKey& find_key);

 private:
  const std::string example_;
  int merges_ = 0;
};

// An error if `entries` has the key already.
absl::Status Add(Entries& entries, const std::string& key, const Entry& entry);

}  // namespace kvferry::yaml

#endif  // KVFERRY_SERVER_YAML_FILE_H_
