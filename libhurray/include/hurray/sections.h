// The optional sections of a descriptor.
#ifndef HURRAY_SECTIONS_H_
#define HURRAY_SECTIONS_H_

#include <cstdint>

#include "hurray/element_type.h"
#include "hurray/layout.h"

namespace hurray {

enum class Scheme : uint8_t {
  kPerTensor = 1,
  kPerChannel,
  kPerBlock,
  kNf4,
  kMxfp,
};

inline constexpr uint32_t kNoBuffer = UINT32_MAX;

// How stored elements map to real values. A scheme ignores the fields that it
// has no use for.
struct Quantization {
  Scheme scheme = Scheme::kPerTensor;

  // Per tensor: value = scale * (stored - zero_point).
  float scale = 1;
  int32_t zero_point = 0;

  // All other schemes keep their parameters in buffers after the layout's.
  uint32_t axis = 0;
  uint32_t block_size = 0;  // Not per channel.
  uint32_t scale_buffer = kNoBuffer;

  // Per channel and per block. Without zero points the scheme is symmetric.
  uint32_t zero_point_buffer = kNoBuffer;
  ElementType scale_type = ElementType::kFloat32;

  // Spare bytes that the writer put after the section.
  uint32_t padding = 0;

  bool operator==(const Quantization&) const = default;
};

// Places the tensor in a larger one.
struct Shard {
  Dims parent_shape;
  Dims offset;
  bool operator==(const Shard&) const = default;
};

// Advisory figures. A field means something only if its bit is in the mask.
struct Statistics {
  static constexpr uint32_t kNnz = 1;
  static constexpr uint32_t kSparsity = 2;
  static constexpr uint32_t kValueRange = 4;
  static constexpr uint32_t kValueStats = 8;
  static constexpr uint32_t kNmSparsity = 16;
  static constexpr uint32_t kNanInf = 32;

  uint32_t computed_mask = 0;
  uint64_t nnz = 0;
  double sparsity_ratio = 0;
  double value_min = 0;
  double value_max = 0;
  double value_abs_max = 0;
  double value_mean = 0;
  double value_stddev = 0;
  uint8_t nm_n = 0;
  uint8_t nm_m = 0;
  uint8_t has_nan = 0;
  uint8_t has_inf = 0;
  bool operator==(const Statistics&) const = default;
};

// Defines a private element type.
struct ExtensionType {
  uint32_t bit_width = 0;      // 1, 2, 4 or a multiple of 8.
  uint8_t packing_factor = 1;  // Elements in a byte.
  bool is_float = false;
  bool is_signed = false;  // For integers only.
  uint8_t sign_bits = 0;
  uint8_t exponent_bits = 0;
  uint8_t mantissa_bits = 0;
  uint32_t exponent_bias = 0;
  bool has_nan = false;
  bool has_inf = false;
  bool operator==(const ExtensionType&) const = default;
};

// What a member of an overlay is.
enum class MemberRole : uint8_t { kCorrection, kBase };

}  // namespace hurray

#endif  // HURRAY_SECTIONS_H_
