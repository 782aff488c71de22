// Hurray's element types.
#ifndef HURRAY_ELEMENT_TYPE_H_
#define HURRAY_ELEMENT_TYPE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace hurray {

// Each value is the type's tag on the wire. Tags 0xF0 to 0xFE are extension
// types, which the descriptor itself defines (see ExtensionType).
enum class ElementType : uint8_t {
  kFloat16 = 0x01,
  kBFloat16 = 0x02,
  kFloat32 = 0x03,
  kFloat64 = 0x04,
  kInt8 = 0x10,
  kUint8 = 0x11,
  kInt16 = 0x12,
  kUint16 = 0x13,
  kInt32 = 0x14,
  kUint32 = 0x15,
  kInt64 = 0x16,
  kUint64 = 0x17,
  kBool = 0x20,
  kFloat8E4M3 = 0x40,
  kFloat8E5M2 = 0x41,
  kFloat8E8M0 = 0x42,
  kFloat4E2M1 = 0x43,
  kFloat6E2M3 = 0x44,
  kFloat6E3M2 = 0x45,
  kFloat128 = 0x46,
  kInt4 = 0x48,
  kUint4 = 0x49,
  kInt2 = 0x4A,
  kUint2 = 0x4B,
  kComplex64 = 0x50,
  kComplex128 = 0x51,
  kFirstExtension = 0xF0,
  kLastExtension = 0xFE,
};

enum class TypeKind : uint8_t {
  kUnknown,  // An extension type, or a tag that the format does not assign.
  kBool,
  kSigned,
  kUnsigned,
  kFloat,
  kComplex,
};

// The 26 built-in types, in tag order.
absl::Span<const ElementType> ElementTypes();

// Finds a type by its Hurray name or a usual alias ("f16", "half", "bf16",
// "fp8_e4m3", "torch.float8_e4m3fn"), in any letter case.
absl::StatusOr<ElementType> ElementTypeFromName(std::string_view name);

// The name in the specification, "extension" or "unknown".
std::string_view Name(ElementType type);

// Zero unless the type is built in. A bool takes one bit.
uint32_t BitWidth(ElementType type);

TypeKind Kind(ElementType type);

constexpr bool IsExtension(ElementType type) {
  return type >= ElementType::kFirstExtension &&
         type <= ElementType::kLastExtension;
}

// Whether every Hurray implementation must support the type.
constexpr bool IsTier1(ElementType type) {
  return type < ElementType::kFloat8E4M3;
}

// The bytes that `count` packed elements take, or UINT64_MAX if the count or
// the size does not fit in an int64_t. Six-bit types come in groups of four.
uint64_t PackedBytes(uint32_t bit_width, uint64_t count);

}  // namespace hurray

#endif  // HURRAY_ELEMENT_TYPE_H_
