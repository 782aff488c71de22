#include "tests/kernels/oracle.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kvferry::kernels::oracle {
namespace {

struct Fields {
  int exponent;
  int mantissa;
  double largest;

  int bias() const { return (1 << (exponent - 1)) - 1; }
  uint32_t top_exponent() const { return (1U << exponent) - 1; }
};

Fields FieldsOf(Type type) {
  switch (type) {
    case Type::kFloat32:
      return {8, 23, 0x1.fffffep127};
    case Type::kFloat16:
      return {5, 10, 65504};
    case Type::kBfloat16:
      return {8, 7, 0x1.fep127};
    case Type::kFloat8E4m3:
      return {4, 3, 448};
    default:
      return {5, 2, 57344};
  }
}

std::byte* Address(const Tokens& tokens, const Layout& layout, int64_t token,
                   int64_t part, int64_t head, int64_t d) {
  int64_t position = tokens.first + token;
  if (tokens.positions != nullptr) position = tokens.positions[position];
  int64_t page = position / layout.page_size;
  if (tokens.pages != nullptr) page = tokens.pages[page];
  return tokens.base + page * layout.page +
         position % layout.page_size * layout.slot + part * layout.part +
         head * layout.head + d / layout.split * layout.dim_outer +
         d % layout.split * layout.dim_inner;
}

void RunElement(const Copy& copy, int64_t token, int64_t part, int64_t head,
                int64_t d) {
  const Layout& in = copy.op->source();
  const Layout& out = copy.op->destination();
  std::byte* to = Address(copy.destination, out, token, part, head, d);
  if (copy.source.base == nullptr) {
    memset(to, 0, out.element_bytes);
    return;
  }
  const std::byte* from = Address(copy.source, in, token, part, head, d);
  if (in.type == out.type && copy.scales == nullptr) {
    memcpy(to, from, out.element_bytes);
    return;
  }
  uint32_t code = 0;
  memcpy(&code, from, in.element_bytes);
  code = Cast(in.type, out.type, code,
              copy.scales == nullptr
                  ? Scale{}
                  : copy.scales[part * copy.op->shape().heads + head]);
  memcpy(to, &code, out.element_bytes);
}

}  // namespace

int Width(Type type) {
  const Fields fields = FieldsOf(type);
  return type == Type::kInt8 ? 1 : (1 + fields.exponent + fields.mantissa) / 8;
}

float Value(Type type, uint32_t code) {
  if (type == Type::kInt8) return static_cast<int8_t>(code);
  const Fields f = FieldsOf(type);
  const uint32_t mantissa = code % (1U << f.mantissa);
  const int exponent = static_cast<int>(code >> f.mantissa & f.top_exponent());
  double value =
      std::ldexp(exponent == 0 ? mantissa : mantissa + (1U << f.mantissa),
                 std::max(exponent, 1) - f.bias() - f.mantissa);
  if (value > f.largest) value = mantissa == 0 ? INFINITY : NAN;
  const bool negative = (code >> (f.exponent + f.mantissa)) != 0;
  return std::copysign(static_cast<float>(value), negative ? -1.0F : 1.0F);
}

uint32_t Cast(Type from, Type to, uint32_t code, const Scale& scale) {
  const float input = Value(from, code);
  const double scaled = input * scale.multiply / scale.divide;
  if (to == Type::kInt8) {
    if (std::isnan(input)) return 0;
    return static_cast<int>(std::rint(std::clamp(scaled, -128.0, 127.0))) & 255;
  }
  const Fields f = FieldsOf(to);
  const uint32_t sign = std::signbit(input) ? 1U << (8 * Width(to) - 1) : 0;
  if (!std::isfinite(input)) {
    if (to == Type::kFloat8E4m3) return sign | 0x7f;
    const uint32_t quiet = std::isnan(input) ? 1U << (f.mantissa - 1) : 0;
    return sign | f.top_exponent() << f.mantissa | quiet;
  }
  const double magnitude = std::min(std::abs(scaled), f.largest);
  const int exponent = std::max(std::ilogb(magnitude), 1 - f.bias());
  const auto steps = static_cast<uint32_t>(
      std::rint(std::ldexp(magnitude, f.mantissa - exponent)));
  return sign | (((exponent + f.bias() - 1) << f.mantissa) + steps);
}

void Run(const Copy& copy) {
  const Shape& shape = copy.op->shape();
  for (int64_t token = 0; token < copy.tokens; ++token) {
    for (int64_t part = 0; part < shape.parts; ++part) {
      for (int64_t head = 0; head < shape.heads; ++head) {
        for (int64_t d = 0; d < shape.dim; ++d) {
          RunElement(copy, token, part, head, d);
        }
      }
    }
  }
}

}  // namespace kvferry::kernels::oracle
