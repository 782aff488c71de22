// Rules on the five quantization schemes.
#include <bit>
#include <cmath>

#include "src/saturating.h"
#include "src/validate.h"

namespace hurray::internal {
namespace {

bool CanStore(Scheme scheme, ElementType type) {
  const uint32_t bits = BitWidth(type);
  const TypeKind kind = Kind(type);
  const bool integer = kind == TypeKind::kSigned || kind == TypeKind::kUnsigned;
  switch (scheme) {
    case Scheme::kPerTensor:
    case Scheme::kPerChannel:
      return integer && bits <= 32;
    case Scheme::kPerBlock:
      return integer && bits <= 8;
    case Scheme::kNf4:
      return type == ElementType::kUint4;
    case Scheme::kMxfp:
      return (kind == TypeKind::kFloat || kind == TypeKind::kSigned) &&
             bits >= 4 && bits <= 8 && type != ElementType::kFloat8E8M0;
  }
  return false;
}

Verdict CheckBlockSize(const Quantization& q, uint64_t size) {
  constexpr std::string_view kField = "quantization.block_size";
  const bool mx = q.scheme == Scheme::kMxfp;
  const uint32_t least = mx ? 16 : q.scheme == Scheme::kNf4 ? 8 : 2;
  if (!std::has_single_bit(q.block_size) || q.block_size < least) {
    return Blame(kField, q.block_size, " is not a power of two of at least ",
                 least);
  }
  if (mx && q.block_size > 2048) return Blame(kField, "must not pass 2048");
  if (mx && (size == 0 || size % q.block_size != 0)) {
    return Blame(kField, "the axis's size ", size,
                 " is not a positive multiple of ", q.block_size);
  }
  if (size != 0 && q.block_size > size) {
    return Blame(kField, q.block_size, " exceeds the axis's size ", size);
  }
  return {};
}

Verdict CheckPaged(const Quantization& q, const BlockPaged& paged) {
  if (q.scheme == Scheme::kPerChannel) {
    if (q.axis != 0) return {};
    return Blame("quantization.axis", "the paged axis has no channels");
  }
  if (q.scheme != Scheme::kPerBlock) {
    return Blame("quantization.scheme_tag",
                 "NF4 and MXFP are not defined for block-paged tensors");
  }
  if (q.axis != 0) return Blame("quantization.axis", "must be the paged axis");
  if (q.block_size == paged.page_size) return {};
  return Blame("quantization.block_size", "must equal the page size ",
               paged.page_size);
}

Verdict CheckParameterBuffers(const Descriptor& d) {
  const Quantization& q = *d.quantization;
  const auto check_index = [&](const char* field, uint32_t index) -> Verdict {
    if (index >= LayoutBufferCount(d) && index < d.buffers.size()) return {};
    return Blame(field, index, " is not a buffer after the layout's own");
  };
  if (Verdict fault =
          check_index("quantization.scale_buffer_index", q.scale_buffer)) {
    return fault;
  }
  if (HasZeroPoints(q)) {
    if (Verdict fault = check_index("quantization.zero_point_buffer_index",
                                    q.zero_point_buffer)) {
      return fault;
    }
  }
  if (q.scheme != Scheme::kPerChannel && IsDynamic(d.shape)) return {};
  const uint64_t count = ScaleCount(d);
  const uint64_t scales = PackedBytes(BitWidth(ScaleType(q)), count);
  const uint64_t zeros = Mul(count, sizeof(int32_t));
  if (HasZeroPoints(q)) {
    if (q.zero_point_buffer == q.scale_buffer) {
      return CheckExactSize(d, q.scale_buffer, "the scales and zero points",
                            Add(scales, zeros));
    }
    if (Verdict fault =
            CheckExactSize(d, q.zero_point_buffer, "the zero points", zeros)) {
      return fault;
    }
  }
  return CheckExactSize(d, q.scale_buffer, "the scales", scales);
}

}  // namespace

bool Represents(ElementType type, int64_t value) {
  const int64_t range = int64_t{1} << BitWidth(type);
  const int64_t least = Kind(type) == TypeKind::kSigned ? -range / 2 : 0;
  return value >= least && value < least + range;
}

bool HasZeroPoints(const Quantization& q) {
  return (q.scheme == Scheme::kPerChannel || q.scheme == Scheme::kPerBlock) &&
         q.zero_point_buffer != kNoBuffer;
}

ElementType ScaleType(const Quantization& q) {
  if (q.scheme == Scheme::kMxfp) return ElementType::kFloat8E8M0;
  return q.scheme == Scheme::kPerBlock ? q.scale_type : ElementType::kFloat32;
}

uint64_t ScaleCount(const Descriptor& d) {
  const Quantization& q = *d.quantization;
  if (q.scheme == Scheme::kPerChannel) return d.shape[q.axis];
  if (const auto* paged = std::get_if<BlockPaged>(&d.layout)) {
    return Mul(paged->num_pages, paged->page_size);
  }
  Dims blocks = d.shape;
  blocks[q.axis] = CeilDiv(blocks[q.axis], q.block_size);
  return Product(blocks);
}

Verdict CheckQuantization(const Descriptor& d) {
  const Quantization& q = *d.quantization;
  if (!CanStore(q.scheme, d.type)) {
    return Blame("type_tag", "quantization scheme ", static_cast<int>(q.scheme),
                 " cannot store ", Name(d.type));
  }
  if (q.padding > INT32_MAX) return Blame("quantization.length", "too large");
  if (q.scheme == Scheme::kPerTensor) {
    if (!std::isfinite(q.scale) || q.scale == 0) {
      return Blame("quantization.scale", "must be finite and not zero");
    }
    if (Represents(d.type, q.zero_point)) return {};
    return Blame("quantization.zero_point", q.zero_point, " does not fit in ",
                 Name(d.type));
  }
  if (q.axis >= d.shape.size()) {
    return Blame("quantization.axis", q.axis, " is not below the rank");
  }
  if (d.shape[q.axis] == kDynamic) {
    return Blame("quantization.axis", "names a dynamic dimension");
  }
  if (q.scheme != Scheme::kPerChannel) {
    if (Verdict fault = CheckBlockSize(q, d.shape[q.axis])) return fault;
  }
  const bool half = q.scale_type == ElementType::kFloat16 ||
                    q.scale_type == ElementType::kBFloat16;
  if (q.scheme <= Scheme::kPerBlock && q.scale_type != ElementType::kFloat32 &&
      !(half && q.scheme == Scheme::kPerBlock)) {
    return Blame("quantization.scale_type_tag", "this scheme has no ",
                 Name(q.scale_type), " scales");
  }
  if (const auto* paged = std::get_if<BlockPaged>(&d.layout)) {
    if (Verdict fault = CheckPaged(q, *paged)) return fault;
  }
  return CheckParameterBuffers(d);
}

}  // namespace hurray::internal
