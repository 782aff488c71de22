#include "hurray/tensor.h"
#include "src/dequantize.h"
#include "src/elements.h"
#include "src/indexed.h"
#include "src/validate.h"

namespace hurray {
namespace internal {
namespace {

// The count of elements, if they fill buffer 0 from byte_offset to its end.
std::optional<uint64_t> PackedCount(const Tensor& tensor) {
  const Descriptor& d = tensor.descriptor();
  std::optional<uint64_t> count = StoredCount(d.layout);
  if (Tag(d.layout) <= LayoutTag::kColumnMajor) count = tensor.size();
  if (!count || d.byte_offset + PackedBytes(BitWidth(d), *count) !=
                    d.buffers[0].byte_size) {
    return std::nullopt;
  }
  return count;
}

absl::Status CheckSpareBits(const Tensor& tensor, uint64_t origin) {
  const uint32_t bits = BitWidth(tensor.descriptor());
  const std::optional<uint64_t> count = PackedCount(tensor);
  if (bits >= 8 || !count) return absl::OkStatus();
  for (uint64_t i = *count; i < PackedBytes(bits, *count) * 8 / bits; ++i) {
    if (!IsZeroBits(tensor.data(), i, bits)) {
      return Malformed("values", origin + i * bits / 8,
                       "the bits after the last element must be zero");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckExponents(const Tensor& tensor, uint64_t origin) {
  std::optional<int64_t> reserved;
  const auto check = [&](Index /*index*/, int64_t offset) {
    const uint64_t code = ReadBits(tensor.data(), offset, 8);
    if (!reserved && (code == 0 || code == 0xFF)) reserved = offset;
  };
  const Descriptor& d = tensor.descriptor();
  const uint64_t size = d.buffers[0].byte_size;
  if (IsSparse(Tag(d.layout)) || tensor.size().value_or(UINT64_MAX) <= size) {
    // It fails only where nobody can tell which slots hold elements.
    VisitStored(tensor, {}, check).IgnoreError();
  } else {
    // Elements repeat, perhaps without bound, so go by the bytes instead.
    for (uint64_t i = 0; i < size; ++i) check({}, i - d.byte_offset);
  }
  if (!reserved) return absl::OkStatus();
  return Malformed("values", origin + *reserved,
                   "0x00 and 0xFF are not float8_e8m0 values");
}

}  // namespace
}  // namespace internal

absl::Status CheckData(const Tensor& tensor,
                       absl::Span<const uint64_t> origins) {
  const Descriptor& d = tensor.descriptor();
  if (d.buffers.empty() || IsDynamic(d.shape)) return absl::OkStatus();
  if (!origins.empty() && origins.size() != d.buffers.size()) {
    return internal::Invalid("CheckData needs one origin for each buffer");
  }
  HURRAY_RETURN_IF_ERROR(internal::Readable(tensor));
  HURRAY_RETURN_IF_ERROR(internal::CheckIndices(tensor, origins));
  if (d.quantization) {
    HURRAY_RETURN_IF_ERROR(internal::Dequantizer(tensor).Check(origins));
  }
  const uint64_t first = (origins.empty() ? 0 : origins[0]) + d.byte_offset;
  return d.type == ElementType::kFloat8E8M0
             ? internal::CheckExponents(tensor, first)
             : internal::CheckSpareBits(tensor, first);
}

}  // namespace hurray
