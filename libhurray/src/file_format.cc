#include "src/file_format.h"

#include <array>
#include <bit>
#include <set>

#include "src/text.h"

namespace hurray {
namespace internal {
namespace {

constexpr uint8_t kArrayTag = 7;

bool IsItemType(MetadataType type) {
  return type >= MetadataType::kString && type <= MetadataType::kBytes;
}

absl::Status AppendItem(std::string& out, const MetadataItem& item) {
  const auto* text = std::get_if<std::string>(&item);
  if (text != nullptr && !IsUtf8(*text))
    return Invalid("a string is not UTF-8");
  if (const auto* bytes = std::get_if<Bytes>(&item)) text = &bytes->data;
  if (text != nullptr) {
    Append<uint32_t>(out, text->size());
    out += *text;
  }
  if (const auto* value = std::get_if<int64_t>(&item)) Append(out, *value);
  if (const auto* value = std::get_if<uint64_t>(&item)) Append(out, *value);
  if (const auto* value = std::get_if<double>(&item)) Append(out, *value);
  if (const auto* value = std::get_if<bool>(&item))
    Append<uint8_t>(out, *value);
  return absl::OkStatus();
}

absl::Status AppendValue(std::string& out, const MetadataValue& value) {
  if (const auto* item = std::get_if<MetadataItem>(&value)) {
    Append(out, TypeOf(*item));
    return AppendItem(out, *item);
  }
  const auto& [type, items] = std::get<MetadataArray>(value);
  if (!IsItemType(type)) return Invalid("the array has no valid type");
  Append(out, kArrayTag);
  Append(out, type);
  Append<uint32_t>(out, items.size());
  for (const MetadataItem& item : items) {
    if (TypeOf(item) != type) {
      return Invalid("an array of ", Name(type), " cannot hold a ",
                     Name(TypeOf(item)));
    }
    HURRAY_RETURN_IF_ERROR(AppendItem(out, item));
  }
  return absl::OkStatus();
}

MetadataItem ReadItem(WireReader& in, MetadataType type) {
  switch (type) {
    case MetadataType::kInt64:
      return in.Get<int64_t>("value");
    case MetadataType::kUint64:
      return in.Get<uint64_t>("value");
    case MetadataType::kFloat64:
      return in.Get<double>("value");
    case MetadataType::kBool: {
      const auto byte = in.Get<uint8_t>("value");
      in.Require(byte <= 1, "a bool must be 0 or 1");
      return byte != 0;
    }
    default:
      std::string bytes(in.Bytes("value", in.Get<uint32_t>("value_length")));
      if (type == MetadataType::kBytes) return Bytes{std::move(bytes)};
      in.Require(IsUtf8(bytes), "is not UTF-8");
      return bytes;
  }
}

MetadataValue ReadValue(WireReader& in) {
  MetadataType type{in.Get<uint8_t>("value_tag")};
  const bool is_array = type == MetadataType{kArrayTag};
  if (is_array) type = MetadataType{in.Get<uint8_t>("element_tag")};
  in.Require(IsItemType(type), "not a value type of Hurray 1.0");
  if (!is_array) return ReadItem(in, type);
  MetadataArray array{type};
  const auto count = in.Get<uint32_t>("element_count");
  in.Require(count <= in.remaining(), "more than the section can hold");
  while (in.ok() && array.items.size() < count) {
    array.items.push_back(ReadItem(in, type));
  }
  return array;
}

}  // namespace

bool IsDataAlignment(uint32_t alignment) {
  return std::has_single_bit(alignment) && alignment >= (4 << 10) &&
         alignment <= (2 << 20);
}

uint32_t Crc32c(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
      table[byte] = crc;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ byte) & 0xFF];
  return ~crc;
}

absl::Status CheckName(const char* what, std::string_view name) {
  if (!name.empty() && name.size() <= UINT16_MAX && IsUtf8(name)) {
    return absl::OkStatus();
  }
  return Invalid("the ", what, " ", Quote(name),
                 " is not 1 to 65535 bytes of UTF-8");
}

void AppendName(std::string& out, std::string_view name) {
  Append<uint16_t>(out, name.size());
  out += name;
}

std::string_view ReadName(WireReader& in, const char* field) {
  const std::string_view name = in.Bytes(field, in.Get<uint16_t>(field));
  in.Require(!name.empty() && IsUtf8(name), "is empty or not UTF-8");
  return name;
}

absl::StatusOr<std::string> EncodeMetadata(const Metadata& metadata) {
  std::string out;
  std::set<std::string_view> keys;
  Append<uint32_t>(out, metadata.size());
  for (const auto& [key, value] : metadata) {
    HURRAY_RETURN_IF_ERROR(CheckName("key", key));
    if (!keys.insert(key).second) {
      return Invalid("the key ", Quote(key), " appears twice");
    }
    AppendName(out, key);
    HURRAY_RETURN_IF_ERROR(
        Within(Cat("metadata ", Quote(key)), AppendValue(out, value)));
  }
  if (out.size() > UINT32_MAX) return Invalid("metadata must be under 4 GiB");
  return out;
}

Metadata ReadMetadata(WireReader& in) {
  Metadata metadata;
  std::set<std::string_view> keys;
  const auto count = in.Get<uint32_t>("kv_count");
  in.Require(count <= in.remaining(), "more than the section can hold");
  while (in.ok() && metadata.size() < count) {
    in.Scope("kv", metadata.size());
    const std::string_view key = ReadName(in, "key");
    if (!keys.insert(key).second) in.Fail(Cat(Quote(key), " appears twice"));
    metadata.push_back({std::string(key), ReadValue(in)});
  }
  return metadata;
}

}  // namespace internal

std::string_view Name(MetadataType type) {
  static constexpr std::string_view kNames[] = {
      "unknown", "string", "int64", "uint64", "float64", "bool", "bytes"};
  return kNames[internal::IsItemType(type) ? static_cast<size_t>(type) : 0];
}

const MetadataValue* Find(const Metadata& metadata, std::string_view key) {
  for (const MetadataEntry& entry : metadata) {
    if (entry.key == key) return &entry.value;
  }
  return nullptr;
}

}  // namespace hurray
