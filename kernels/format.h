// The bit fields of each element type.
#ifndef KVFERRY_KERNELS_FORMAT_H_
#define KVFERRY_KERNELS_FORMAT_H_

#include <cstdint>

#include "kernels/host_device.h"
#include "kernels/layout.h"

namespace kvferry::kernels {

// `largest`, `infinity` and `nan` are codes without the sign bit. Every code
// above `largest` is an infinity or a NaN.
struct Format {
  int bytes = 0;
  int mantissa_bits = 0;
  int bias = 0;
  uint32_t largest = 0;
  uint32_t infinity = 0;  // Equals `nan` in a type that has no infinity.
  uint32_t nan = 0;

  KVFERRY_HOST_DEVICE constexpr uint32_t sign() const {
    return 1U << (8 * bytes - 1);
  }
};

// Of kInt8 only the width is set, and of kOpaque nothing.
KVFERRY_HOST_DEVICE constexpr Format FormatOf(Type type) {
  switch (type) {
    case Type::kFloat32:
      return {4, 23, 127, 0x7f7fffff, 0x7f800000, 0x7fc00000};
    case Type::kFloat16:
      return {2, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    case Type::kBfloat16:
      return {2, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
    case Type::kFloat8E4m3:
      return {1, 3, 7, 0x7e, 0x7f, 0x7f};
    case Type::kFloat8E5m2:
      return {1, 2, 15, 0x7b, 0x7c, 0x7e};
    case Type::kInt8:
      return {1};
    case Type::kOpaque:
      break;
  }
  return {};
}

// The steps between a floating-point format and float32, as float32 bits.
struct Widening {
  KVFERRY_HOST_DEVICE constexpr explicit Widening(const Format& format)
      : shift(23 - format.mantissa_bits),
        rebias(static_cast<uint32_t>(127 - format.bias) << 23),
        smallest_normal(rebias + (1U << 23)),
        largest((format.largest << shift) + rebias),
        subnormal_unit(smallest_normal + (static_cast<uint32_t>(shift) << 23)) {
  }

  int shift;
  uint32_t rebias;  // A normal value is (code << shift) + rebias.
  uint32_t smallest_normal;
  uint32_t largest;
  // The power of two whose last place is worth the smallest subnormal. Adding
  // it to a small value rounds that, and leaves its code in the low bits.
  uint32_t subnormal_unit;
};

inline constexpr uint32_t kFloatSign = 0x80000000;
inline constexpr uint32_t kFloatInfinity = 0x7f800000;
inline constexpr uint32_t kFloatNan = 0x7fc00000;

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_FORMAT_H_
