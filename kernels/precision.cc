#include "kernels/precision.h"

#include <cmath>
#include <cstdint>

#include "kernels/cast.h"
#include "kernels/format.h"
#include "kernels/layout.h"

namespace kvferry::kernels {
namespace {

// Whether the element keeps its value. The products are exact in double.
bool Survives(uint32_t code, Type source, float source_scale, Type destination,
              float destination_scale) {
  const double before = FloatOf(Decode(source, code));
  if (!std::isfinite(before)) return true;
  const uint32_t cast = CastElement(
      source, destination, code, ScaleBetween(source_scale, destination_scale));
  const double after = FloatOf(Decode(destination, cast));
  return before * source_scale == after * destination_scale;
}

}  // namespace

Scale ScaleBetween(float source_scale, float destination_scale) {
  int source_exponent = 0;
  int destination_exponent = 0;
  if (std::frexp(source_scale, &source_exponent) ==
      std::frexp(destination_scale, &destination_exponent)) {
    const float ratio =
        std::ldexp(1.0F, source_exponent - destination_exponent);
    if (std::isnormal(ratio)) return {.multiply = ratio};
  }
  return {.multiply = source_scale, .divide = destination_scale};
}

bool IsLossless(Type source, float source_scale, Type destination,
                float destination_scale) {
  if (source == destination && source_scale == destination_scale) return true;
  const auto survives = [&](uint32_t code) {
    return Survives(code, source, source_scale, destination, destination_scale);
  };
  const Format format = FormatOf(source);
  if (format.bytes == 1) {
    for (uint32_t code = 0; code < 256; ++code) {
      if (!survives(code)) return false;
    }
    return true;
  }
  // No type holds all the values of another that is as wide, at any scale, so
  // only 16 bits to float32 is left. There the hardest values are those at the
  // ends of the range, and those with every bit of the mantissa in use.
  if (FormatOf(destination).bytes <= format.bytes) return false;
  const uint32_t binade = 1U << format.mantissa_bits;
  for (uint32_t code = 0; code < 2 * binade; ++code) {
    if (!survives(code) || !survives(format.largest - code)) return false;
  }
  return true;
}

}  // namespace kvferry::kernels
