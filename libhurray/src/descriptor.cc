#include "hurray/descriptor.h"

#include <algorithm>
#include <cstring>

#include "src/saturating.h"
#include "src/text.h"
#include "src/validate.h"
#include "src/wire.h"
#include "src/wire_fields.h"

namespace hurray {
namespace internal {
namespace {

constexpr std::string_view kMagic = "HRRY";
constexpr size_t kLengthOffset = 6;
constexpr size_t kHeaderBytes = 20;

// A walk that only looks at the fields, and hands their bytes to `Sink`.
template <typename Sink>
struct Emitter : Sink {
  static constexpr bool kReads = false;

  template <typename T>
  void Value(const char* name, const T& value) {
    this->Put(name, &value, sizeof(T), 1);
  }
  template <typename Vector>
  void Array(const char* name, const Vector& values, uint32_t /*count*/) {
    this->Put(name, values.data(), sizeof(values[0]), values.size());
  }
  void Reserved(size_t count) { this->Skip("reserved", count); }
  bool Require(bool /*condition*/, const char* /*cause*/) { return true; }

  void Walk(const Descriptor& d) {
    FieldWalk(*this, const_cast<Descriptor&>(d)).Run();
  }
};

struct Appender {
  void Put(const char* /*name*/, const void* data, size_t width, size_t count) {
    out->append(static_cast<const char*>(data), width * count);
  }
  void Skip(const char* /*name*/, size_t count) { out->append(count, '\0'); }
  void Scope(const char* /*scope*/, int64_t /*index*/) {}

  std::string* out = nullptr;
};

struct Locator {
  [[gnu::noinline]] void Put(const char* name, const void* /*data*/,
                             size_t width, size_t count) {
    const std::string field = FieldName(scope, index, name);
    if (field == wanted) found = position;
    for (size_t i = 0; i < count && wanted.starts_with(field); ++i) {
      if (Indexed(field, i) == wanted) found = position + i * width;
    }
    position += width * count;
  }
  void Skip(const char* /*name*/, size_t count) { position += count; }
  void Scope(const char* new_scope, int64_t new_index) {
    scope = new_scope;
    index = new_index;
  }

  std::string_view wanted;
  uint64_t found = 0;
  uint64_t position = kPrefixBytes;
  const char* scope = "";
  int64_t index = -1;
};

absl::Status DecodeInto(std::string_view bytes, size_t* used, uint64_t origin,
                        Descriptor& d) {
  HURRAY_TRY(length, DescriptorLength(bytes, origin));
  const auto wrong_length = [&](const std::string& cause) {
    return Malformed("descriptor_length", origin + kLengthOffset, cause);
  };
  if (used == nullptr ? length != bytes.size() : length > bytes.size()) {
    return wrong_length(
        Cat("says ", length, " bytes, but there are ", bytes.size()));
  }
  WireReader body(bytes.substr(kPrefixBytes, length - kPrefixBytes),
                  origin + kPrefixBytes, "descriptor_length");
  FieldWalk(body, d).Run();
  if (!body.ok()) return body.status();
  // A newer minor version may add fields at the end.
  if (MinorVersion(bytes) == 0 && body.remaining() != 0) {
    return wrong_length(
        Cat("covers ", body.remaining(), " bytes past the last field"));
  }
  if (Verdict fault = CheckDescriptor(d)) return Report(d, *fault, origin);
  if (used != nullptr) *used = length;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint32_t> DescriptorLength(std::string_view bytes,
                                          uint64_t origin) {
  WireReader prefix(bytes, origin, "the input");
  prefix.Require(prefix.Bytes("magic", kMagic.size()) == kMagic,
                 "a Hurray descriptor starts with HRRY");
  prefix.Require(prefix.Get<uint8_t>("version_major") == 1,
                 "only major version 1 is supported");
  prefix.Skip("version_minor", 1);
  const auto length = prefix.Get<uint32_t>("descriptor_length");
  if (prefix.Require(length >= kHeaderBytes, "below the header's 20 bytes")) {
    return length;
  }
  return prefix.status();
}

absl::Status Report(const Descriptor& d, const Fault& fault, uint64_t origin) {
  Emitter<Locator> locator{{.wanted = fault.field}};
  locator.Walk(d);
  return Malformed(fault.field, origin + locator.found, fault.cause);
}

}  // namespace internal

absl::Status Validate(const Descriptor& descriptor) {
  const internal::Verdict fault = internal::CheckDescriptor(descriptor);
  return fault ? internal::Report(descriptor, *fault, 0) : absl::OkStatus();
}

absl::Status Encode(const Descriptor& descriptor, std::string* out) {
  HURRAY_RETURN_IF_ERROR(Validate(descriptor));
  const size_t start = out->size();
  out->append(internal::kMagic).append({1, 0, 0, 0, 0, 0});
  internal::Emitter<internal::Appender>{{out}}.Walk(descriptor);
  const uint32_t length = out->size() - start;
  std::memcpy(out->data() + start + internal::kLengthOffset, &length,
              sizeof(length));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Encode(const Descriptor& descriptor) {
  std::string bytes;
  bytes.reserve(256);
  HURRAY_RETURN_IF_ERROR(Encode(descriptor, &bytes));
  return bytes;
}

absl::StatusOr<Descriptor> Decode(std::string_view bytes, size_t* used,
                                  uint64_t origin) {
  absl::StatusOr<Descriptor> result(absl::in_place);
  absl::Status status = internal::DecodeInto(bytes, used, origin, *result);
  if (!status.ok()) result = std::move(status);
  return result;
}

uint32_t BitWidth(const Descriptor& descriptor) {
  return descriptor.extension_type ? descriptor.extension_type->bit_width
                                   : BitWidth(descriptor.type);
}

bool IsDynamic(const Dims& shape) {
  return std::find(shape.begin(), shape.end(), kDynamic) != shape.end();
}

std::optional<uint64_t> ElementCount(const Dims& shape) {
  const uint64_t count = internal::Product(shape);
  if (count == internal::kHuge || IsDynamic(shape)) return std::nullopt;
  return count;
}

std::optional<Strides> ElementStrides(const Descriptor& descriptor) {
  const Layout& layout = descriptor.layout;
  if (const auto* given = std::get_if<Strided>(&layout)) return given->strides;
  const Dims& shape = descriptor.shape;
  if (IsDynamic(shape)) return std::nullopt;
  if (Tag(layout) == LayoutTag::kRowMajor) return RowMajorStrides(shape);
  if (Tag(layout) == LayoutTag::kColumnMajor) return ColumnMajorStrides(shape);
  return std::nullopt;
}

uint32_t Flags(const Descriptor& descriptor) {
  return (descriptor.quantization ? internal::kHasQuantization : 0) |
         (descriptor.shard ? internal::kHasShard : 0) |
         (descriptor.extension_type ? internal::kHasExtensionType : 0) |
         (descriptor.statistics ? internal::kHasStatistics : 0) |
         (descriptor.member_role ? internal::kHasMember : 0);
}

}  // namespace hurray
