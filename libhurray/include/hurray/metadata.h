// The key-value section of a file.
#ifndef HURRAY_METADATA_H_
#define HURRAY_METADATA_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace hurray {

struct Bytes {
  std::string data;
  bool operator==(const Bytes&) const = default;
};

// Wire tags, in the order of MetadataItem's alternatives.
enum class MetadataType : uint8_t {
  kString = 1,
  kInt64,
  kUint64,
  kFloat64,
  kBool,
  kBytes,
};

// A string must be UTF-8.
using MetadataItem =
    std::variant<std::string, int64_t, uint64_t, double, bool, Bytes>;

struct MetadataArray {
  MetadataType type = MetadataType::kString;  // Of every item.
  std::vector<MetadataItem> items;
  bool operator==(const MetadataArray&) const = default;
};

using MetadataValue = std::variant<MetadataItem, MetadataArray>;

struct MetadataEntry {
  std::string key;  // 1 to 65,535 bytes of UTF-8, and unique.
  MetadataValue value;
  bool operator==(const MetadataEntry&) const = default;
};

// In write order.
using Metadata = std::vector<MetadataEntry>;

inline MetadataType TypeOf(const MetadataItem& item) {
  return static_cast<MetadataType>(item.index() + 1);
}

// "string", "int64", "uint64", "float64", "bool" or "bytes".
std::string_view Name(MetadataType type);

// Null if the key is absent.
const MetadataValue* Find(const Metadata& metadata, std::string_view key);

}  // namespace hurray

#endif  // HURRAY_METADATA_H_
