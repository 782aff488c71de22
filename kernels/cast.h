// The cast of one element, which defines what every kernel computes.
//
// It rounds to nearest even. A finite value saturates, even where the product
// overflows float32. An infinity stays one, or becomes NaN in a type that has
// none. Any NaN becomes the quiet NaN of its sign. int8 clamps, and takes NaN
// to zero. Both factors of a Scale are finite and positive.
#ifndef KVFERRY_KERNELS_CAST_H_
#define KVFERRY_KERNELS_CAST_H_

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/format.h"
#include "kernels/host_device.h"
#include "kernels/layout.h"

namespace kvferry::kernels {

KVFERRY_HOST_DEVICE float FloatOf(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

KVFERRY_HOST_DEVICE uint32_t BitsOf(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// nvcc would fuse a plain product with a later sum, and skip its rounding.
KVFERRY_HOST_DEVICE float Product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

// The float32 bits of an element's value.
KVFERRY_HOST_DEVICE uint32_t Decode(Type type, uint32_t code) {
  if (type == Type::kInt8) return BitsOf(static_cast<int8_t>(code));
  const Format format = FormatOf(type);
  const Widening wide(format);
  if (wide.rebias == 0) return code << wide.shift;
  const uint32_t magnitude = code & (format.sign() - 1);
  uint32_t bits = (magnitude << wide.shift) + wide.rebias;
  if (bits < wide.smallest_normal) {
    bits = BitsOf(FloatOf(wide.subnormal_unit + magnitude) -
                  FloatOf(wide.subnormal_unit));
  }
  if (magnitude > format.largest) bits = kFloatNan;
  if (magnitude == format.infinity && format.infinity != format.nan) {
    bits = kFloatInfinity;
  }
  return code == magnitude ? bits : bits | kFloatSign;
}

// The element for the float32 `bits`, whose magnitude scaling made `scaled`.
KVFERRY_HOST_DEVICE uint32_t Encode(Type type, uint32_t bits, float scaled) {
  const uint32_t magnitude = bits & ~kFloatSign;
  const bool negative = bits != magnitude;
  if (type == Type::kInt8) {
    if (magnitude > kFloatInfinity) return 0;
    const auto rounded =
        static_cast<int>(rintf(fminf(scaled, negative ? 128.0F : 127.0F)));
    return static_cast<uint8_t>(negative ? -rounded : rounded);
  }
  const Format format = FormatOf(type);
  const Widening wide(format);
  uint32_t code = BitsOf(scaled) < wide.largest ? BitsOf(scaled) : wide.largest;
  if (wide.rebias != 0 && code < wide.smallest_normal) {
    code = BitsOf(scaled + FloatOf(wide.subnormal_unit)) - wide.subnormal_unit;
  } else if (wide.shift != 0) {
    const uint32_t odd = (code >> wide.shift) & 1;
    const uint32_t half = (1U << wide.shift) / 2;
    code = (code - wide.rebias + half - 1 + odd) >> wide.shift;
  }
  if (magnitude == kFloatInfinity) code = format.infinity;
  if (magnitude > kFloatInfinity) code = format.nan;
  return negative ? code | format.sign() : code;
}

KVFERRY_HOST_DEVICE uint32_t CastElement(Type from, Type to, uint32_t code,
                                         const Scale& scale) {
  const uint32_t bits = Decode(from, code);
  float scaled = FloatOf(bits & ~kFloatSign);
  if (scale.multiply != 1) scaled = Product(scaled, scale.multiply);
  if (scale.divide != 1) scaled /= scale.divide;
  return Encode(to, bits, scaled);
}

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_CAST_H_
