// Rules on a descriptor's type, buffer table and plain sections.
#include "src/validate.h"

#include <bit>

#include "src/saturating.h"
#include "src/wire.h"

namespace hurray::internal {
namespace {

Verdict CheckExtension(const ExtensionType& type) {
  const uint32_t bits = type.bit_width;
  if (bits == 0 || (bits % 8 != 0 && 8 % bits != 0)) {
    return Blame("extension_type.bit_width", bits,
                 " is not 1, 2, 4 or a multiple of 8");
  }
  const uint32_t packing = bits < 8 ? 8 / bits : 1;
  if (type.packing_factor != packing) {
    return Blame("extension_type.packing_factor", "must be ", packing);
  }
  if (type.is_float && type.is_signed) {
    return Blame("extension_type.is_signed", "must be 0 for a float");
  }
  if (type.sign_bits > 1) {
    return Blame("extension_type.sign_bits", "must be 0 or 1");
  }
  if (!type.is_float && (type.sign_bits | type.exponent_bits |
                         type.mantissa_bits | type.exponent_bias) != 0) {
    return Blame("extension_type.is_float",
                 "an integer has no sign, exponent or mantissa fields");
  }
  return {};
}

Verdict CheckType(const Descriptor& d) {
  if (!IsExtension(d.type) && BitWidth(d.type) == 0) {
    return Blame("type_tag", static_cast<int>(d.type),
                 " is not an element type of Hurray 1.0");
  }
  if (IsExtension(d.type) != d.extension_type.has_value()) {
    return Blame("flags",
                 "the extension type section goes with type tags 0xF0 to "
                 "0xFE, and only with them");
  }
  return d.extension_type ? CheckExtension(*d.extension_type) : Verdict();
}

Verdict CheckHandle(const Descriptor& d, size_t i) {
  const BufferHandle& handle = d.buffers[i];
  const auto field = [i](const char* name) {
    return FieldName("buffers", i, name);
  };
  if (handle.byte_size > INT64_MAX) {
    return Blame(field("byte_size"), "no memory has 2^63 bytes");
  }
  if (!std::has_single_bit(handle.alignment) ||
      (handle.alignment < 64 && handle.byte_size != 0)) {
    return Blame(field("alignment"), handle.alignment,
                 " is not a power of two of at least 64");
  }
  if (!Supports(handle.device, MemoryClass::kStandard)) {
    return Blame(field("device_tag"), static_cast<int>(handle.device),
                 " is not a device of Hurray 1.0");
  }
  if (handle.sync_mode > SyncMode::kConsumerStream ||
      (handle.device == DeviceKind::kCpu &&
       handle.sync_mode != SyncMode::kProducerSynced)) {
    return Blame(field("sync_mode"), static_cast<int>(handle.sync_mode),
                 " is not a mode for ", Name(handle.device), " memory");
  }
  if (!Supports(handle.device, handle.memory_class)) {
    return Blame(field("memory_class"), static_cast<int>(handle.memory_class),
                 " is not a class of ", Name(handle.device), " memory");
  }
  if (handle.device != d.buffers[0].device) {
    return Blame(field("device_tag"), "differs from that of buffer 0");
  }
  if (handle.memory_class != d.buffers[0].memory_class) {
    return Blame(field("memory_class"), "differs from that of buffer 0");
  }
  return {};
}

Verdict CheckBuffers(const Descriptor& d) {
  size_t expected = LayoutBufferCount(d);
  if (const auto& q = d.quantization; q && q->scheme != Scheme::kPerTensor) {
    const bool apart =
        HasZeroPoints(*q) && q->zero_point_buffer != q->scale_buffer;
    expected += apart ? 2 : 1;
  }
  if (d.buffers.size() != expected) {
    return Blame("buffer_count", "is ", d.buffers.size(), ", but this ",
                 Name(Tag(d.layout)), " tensor needs ", expected);
  }
  for (size_t i = 0; i < d.buffers.size(); ++i) {
    if (Verdict fault = CheckHandle(d, i)) return fault;
  }
  return {};
}

Verdict CheckShard(const Descriptor& d) {
  const LayoutTag tag = Tag(d.layout);
  if (tag == LayoutTag::kCsf || tag == LayoutTag::kBlockPaged) {
    return Blame("flags", "a ", Name(tag), " tensor cannot be a shard");
  }
  const auto& [parent, offset] = *d.shard;
  constexpr std::string_view kParent = "shard.parent_shape";
  constexpr std::string_view kOffset = "shard.shard_offset";
  if (Verdict fault = CheckPerDimension(d, kParent, parent.size()))
    return fault;
  if (Verdict fault = CheckPerDimension(d, kOffset, offset.size()))
    return fault;
  for (size_t k = 0; k < d.shape.size(); ++k) {
    if (d.shape[k] == kDynamic || parent[k] == kDynamic) {
      return Blame(Indexed(parent[k] == kDynamic ? kParent : "shape", k),
                   "a shard cannot have a dynamic dimension");
    }
    if (offset[k] > parent[k] || d.shape[k] > parent[k] - offset[k]) {
      return Blame(Indexed(kOffset, k), offset[k], " plus the size ",
                   d.shape[k], " passes the parent's ", parent[k]);
    }
  }
  return {};
}

Verdict CheckStatistics(const Descriptor& d) {
  const Statistics& s = *d.statistics;
  const auto has = [&](uint32_t bit) { return (s.computed_mask & bit) != 0; };
  if (s.computed_mask >= 2 * Statistics::kNanInf) {
    return Blame("statistics.computed_mask", "a reserved bit is set");
  }
  if (const auto nnz = StoredCount(d.layout);
      nnz && has(Statistics::kNnz) && s.nnz != *nnz) {
    return Blame("statistics.nnz", s.nnz, " differs from the layout's ", *nnz);
  }
  if (has(Statistics::kSparsity) &&
      !(s.sparsity_ratio >= 0 && s.sparsity_ratio <= 1)) {
    return Blame("statistics.sparsity_ratio", "must be from 0 to 1");
  }
  if (has(Statistics::kValueStats) && s.value_stddev < 0) {
    return Blame("statistics.value_stddev", "must not be negative");
  }
  if (has(Statistics::kNmSparsity) && s.nm_n > s.nm_m) {
    return Blame("statistics.nm_n", "must not exceed nm_m");
  }
  if (has(Statistics::kNanInf) && (s.has_nan > 1 || s.has_inf > 1)) {
    return Blame(s.has_nan > 1 ? "statistics.has_nan" : "statistics.has_inf",
                 "must be 0 or 1");
  }
  return {};
}

}  // namespace

Verdict MakeFault(std::string_view field, std::initializer_list<Piece> cause) {
  return Fault{std::string(field), Join(cause)};
}

Verdict CheckPerDimension(const Descriptor& d, std::string_view field,
                          size_t size) {
  if (size == d.shape.size()) return {};
  return Blame(field, "has ", size, " entries for a rank of ", d.shape.size());
}

Verdict CheckExactSize(const Descriptor& d, size_t buffer, const char* role,
                       uint64_t bytes) {
  const uint64_t size = d.buffers[buffer].byte_size;
  if (size == bytes) return {};
  return Blame(FieldName("buffers", buffer, "byte_size"), "is ", size, ", but ",
               role, " must take ", bytes == kHuge ? "over 2^63" : Cat(bytes),
               " bytes");
}

Verdict CheckDescriptor(const Descriptor& d) {
  if (d.shape.size() > kMaxRank) return Blame("rank", "above the limit of 64");
  if (Verdict fault = CheckType(d)) return fault;
  if (Verdict fault = CheckBuffers(d)) return fault;
  if (Verdict fault = CheckLayout(d)) return fault;
  if (d.quantization) {
    if (Verdict fault = CheckQuantization(d)) return fault;
  }
  if (d.shard) {
    if (Verdict fault = CheckShard(d)) return fault;
  }
  if (d.member_role > MemberRole::kBase) {
    return Blame("member_role", "must be 0 (correction) or 1 (base)");
  }
  return d.statistics ? CheckStatistics(d) : Verdict();
}

}  // namespace hurray::internal
