#include "hurray/element_type.h"

#include <array>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "src/saturating.h"
#include "src/text.h"

namespace hurray {
namespace {

struct TypeInfo {
  ElementType type;
  const char* name;
  uint32_t bit_width;
  TypeKind kind;
  const char* aliases;
};

using enum ElementType;

constexpr TypeInfo kTypes[] = {
    {kFloat16, "float16", 16, TypeKind::kFloat, "f16 fp16 half"},
    {kBFloat16, "bfloat16", 16, TypeKind::kFloat, "bf16"},
    {kFloat32, "float32", 32, TypeKind::kFloat, "f32 fp32 float single"},
    {kFloat64, "float64", 64, TypeKind::kFloat, "f64 fp64 double"},
    {kInt8, "int8", 8, TypeKind::kSigned, "i8 s8"},
    {kUint8, "uint8", 8, TypeKind::kUnsigned, "u8"},
    {kInt16, "int16", 16, TypeKind::kSigned, "i16 s16 short"},
    {kUint16, "uint16", 16, TypeKind::kUnsigned, "u16"},
    {kInt32, "int32", 32, TypeKind::kSigned, "i32 s32"},
    {kUint32, "uint32", 32, TypeKind::kUnsigned, "u32"},
    {kInt64, "int64", 64, TypeKind::kSigned, "i64 s64 long"},
    {kUint64, "uint64", 64, TypeKind::kUnsigned, "u64"},
    {kBool, "bool", 1, TypeKind::kBool, "boolean bool_"},
    {kFloat8E4M3, "float8_e4m3", 8, TypeKind::kFloat,
     "fp8 e4m3 e4m3fn f8e4m3 f8_e4m3 fp8e4m3 fp8_e4m3 fp8_e4m3fn "
     "float8_e4m3fn"},
    {kFloat8E5M2, "float8_e5m2", 8, TypeKind::kFloat,
     "e5m2 f8e5m2 f8_e5m2 fp8e5m2 fp8_e5m2"},
    {kFloat8E8M0, "float8_e8m0", 8, TypeKind::kFloat,
     "e8m0 f8e8m0 f8_e8m0 fp8_e8m0 float8_e8m0fnu"},
    {kFloat4E2M1, "float4_e2m1", 4, TypeKind::kFloat,
     "fp4 e2m1 f4e2m1 f4_e2m1 fp4_e2m1 float4_e2m1fn"},
    {kFloat6E2M3, "float6_e2m3", 6, TypeKind::kFloat,
     "e2m3 f6e2m3 f6_e2m3 fp6_e2m3 float6_e2m3fn"},
    {kFloat6E3M2, "float6_e3m2", 6, TypeKind::kFloat,
     "e3m2 f6e3m2 f6_e3m2 fp6_e3m2 float6_e3m2fn"},
    {kFloat128, "float128", 128, TypeKind::kFloat, "f128 fp128 quad"},
    {kInt4, "int4", 4, TypeKind::kSigned, "i4 s4"},
    {kUint4, "uint4", 4, TypeKind::kUnsigned, "u4"},
    {kInt2, "int2", 2, TypeKind::kSigned, "i2 s2"},
    {kUint2, "uint2", 2, TypeKind::kUnsigned, "u2"},
    {kComplex64, "complex64", 64, TypeKind::kComplex, "c64 cfloat"},
    {kComplex128, "complex128", 128, TypeKind::kComplex, "c128 cdouble"},
};
constexpr TypeInfo kUnknown = {kLastExtension, "unknown", 0, TypeKind::kUnknown,
                               ""};

constexpr auto kByTag = [] {
  std::array<const TypeInfo*, 256> table{};
  table.fill(&kUnknown);
  for (const TypeInfo& info : kTypes) {
    table[static_cast<uint8_t>(info.type)] = &info;
  }
  return table;
}();

constexpr auto kAll = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array{kTypes[kIndex].type...};
}(std::make_index_sequence<std::size(kTypes)>());

const TypeInfo& Info(ElementType type) {
  return *kByTag[static_cast<uint8_t>(type)];
}

}  // namespace

absl::Span<const ElementType> ElementTypes() { return kAll; }

absl::StatusOr<ElementType> ElementTypeFromName(std::string_view name) {
  std::string wanted = internal::Canonical(name);
  for (std::string_view prefix : {"torch.", "numpy.", "np.", "jnp."}) {
    if (wanted.starts_with(prefix)) wanted.erase(0, prefix.size());
  }
  for (const TypeInfo& info : kTypes) {
    if (wanted == info.name) return info.type;
  }
  std::string known;
  for (const TypeInfo& info : kTypes) {
    for (absl::string_view alias : absl::StrSplit(info.aliases, ' ')) {
      if (wanted == alias) return info.type;
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", info.name);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown element type ", internal::Quote(name), "; use one of ", known));
}

std::string_view Name(ElementType type) {
  return IsExtension(type) ? "extension" : Info(type).name;
}

uint32_t BitWidth(ElementType type) { return Info(type).bit_width; }

TypeKind Kind(ElementType type) { return Info(type).kind; }

uint64_t PackedBytes(uint32_t bit_width, uint64_t count) {
  using internal::CeilDiv;
  if (count > INT64_MAX) return internal::kHuge;
  if (bit_width % 8 == 0) return internal::Mul(count, bit_width / 8);
  if (bit_width == 6) return CeilDiv(count, 4) * 3;
  return CeilDiv(count, 8 / bit_width);
}

}  // namespace hurray
