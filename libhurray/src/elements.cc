#include "src/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hurray::internal {
namespace {

constexpr uint64_t Mask(uint32_t bits) {
  return bits >= 64 ? UINT64_MAX : (uint64_t{1} << bits) - 1;
}

// Low bits come first, so six-bit groups are a plain run of bits too.
struct BitRange {
  BitRange(int64_t offset, uint32_t bits)
      : byte(offset * bits >> 3),
        shift(offset * bits & 7),
        bytes((shift + bits + 7) / 8) {}

  int64_t byte;
  uint32_t shift;
  size_t bytes;
};

double QuadToDouble(uint64_t low, uint64_t high) {
  const int exponent = high >> 48 & 0x7FFF;
  // The top 63 bits of the fraction, with any lower ones noted in the last.
  const uint64_t fraction =
      (high & Mask(48)) << 15 | low >> 49 | ((low & Mask(49)) != 0 ? 1 : 0);
  double value = fraction == 0 ? INFINITY : NAN;
  if (exponent != 0x7FFF) {
    value = std::ldexp(static_cast<double>(uint64_t{1} << 63 | fraction),
                       exponent - 16383 - 63);
  }
  return high >> 63 ? -value : value;
}

}  // namespace

uint64_t ReadBits(const std::byte* array, int64_t offset, uint32_t bits) {
  const BitRange range(offset, bits);
  uint64_t word = 0;
  std::memcpy(&word, array + range.byte, range.bytes);
  return word >> range.shift & Mask(bits);
}

void WriteBits(std::byte* array, int64_t offset, uint32_t bits,
               uint64_t value) {
  const BitRange range(offset, bits);
  uint64_t word = 0;
  std::memcpy(&word, array + range.byte, range.bytes);
  word &= ~(Mask(bits) << range.shift);
  word |= (value & Mask(bits)) << range.shift;
  std::memcpy(array + range.byte, &word, range.bytes);
}

void CopyElement(std::byte* to, int64_t to_offset, const std::byte* from,
                 int64_t from_offset, uint32_t bits) {
  const int64_t bytes = bits / 8;
  if (bytes == 0) {
    WriteBits(to, to_offset, bits, ReadBits(from, from_offset, bits));
  } else {
    std::memcpy(to + to_offset * bytes, from + from_offset * bytes, bytes);
  }
}

bool IsZeroBits(const std::byte* array, int64_t offset, uint32_t bits) {
  const int64_t bytes = bits / 8;
  if (bytes == 0) return ReadBits(array, offset, bits) == 0;
  return std::all_of(array + offset * bytes, array + (offset + 1) * bytes,
                     [](std::byte byte) { return byte == std::byte{0}; });
}

Numbers::Numbers(ElementType type) : kind_(Kind(type)), bits_(BitWidth(type)) {
  if (kind_ == TypeKind::kComplex) bits_ /= 2;
  switch (type) {
    case ElementType::kFloat16:
      format_ = {1, 5, 10, 15, true, true};
      break;
    case ElementType::kBFloat16:
      format_ = {1, 8, 7, 127, true, true};
      break;
    case ElementType::kFloat32:
    case ElementType::kComplex64:
      format_ = {1, 8, 23, 127, true, true};
      break;
    case ElementType::kFloat64:
    case ElementType::kComplex128:
      format_ = {1, 11, 52, 1023, true, true};
      break;
    case ElementType::kFloat8E4M3:
      format_ = {1, 4, 3, 7, true, false};
      break;
    case ElementType::kFloat8E5M2:
      format_ = {1, 5, 2, 15, true, true};
      break;
    case ElementType::kFloat4E2M1:
      format_ = {1, 2, 1, 1};
      break;
    case ElementType::kFloat6E2M3:
      format_ = {1, 2, 3, 1};
      break;
    case ElementType::kFloat6E3M2:
      format_ = {1, 3, 2, 3};
      break;
    case ElementType::kFloat8E8M0:
      format_ = {0, 8, 0, 127, true, false};
      [[fallthrough]];
    case ElementType::kFloat128:
      writable_ = false;
      break;
    default:
      break;
  }
}

Numbers::Numbers(const Descriptor& d) : Numbers(d.type) {
  if (!d.extension_type) return;
  const ExtensionType& type = *d.extension_type;
  bits_ = type.bit_width;
  format_ = {type.sign_bits,     type.exponent_bits, type.mantissa_bits,
             type.exponent_bias, type.has_nan,       type.has_inf};
  const uint32_t fields =
      type.sign_bits + type.exponent_bits + type.mantissa_bits;
  if (bits_ <= 64 && !type.is_float) {
    kind_ = type.is_signed ? TypeKind::kSigned : TypeKind::kUnsigned;
  } else if (bits_ <= 64 && fields <= bits_ && type.exponent_bits >= 1 &&
             type.exponent_bits <= 32) {
    kind_ = TypeKind::kFloat;
  }
  writable_ = readable() && !type.is_float;
}

double Numbers::Decode(uint64_t code) const {
  const FloatFormat& f = format_;
  const uint64_t mantissa = code & Mask(f.mantissa_bits);
  const int64_t exponent = code >> f.mantissa_bits & Mask(f.exponent_bits);
  const bool top = exponent == Mask(f.exponent_bits);
  double value = 0;
  if (top && f.has_inf && mantissa == 0) {
    value = INFINITY;
  } else if (top && f.has_nan &&
             (f.has_inf || mantissa == Mask(f.mantissa_bits))) {
    value = NAN;
  } else {
    const uint64_t implicit = exponent == 0 ? 0 : Mask(f.mantissa_bits) + 1;
    const int64_t power =
        std::max<int64_t>(exponent, 1) - f.bias - f.mantissa_bits;
    value = std::ldexp(static_cast<double>(implicit + mantissa),
                       std::clamp<int64_t>(power, -4096, 4096));
  }
  const bool negative =
      f.sign_bits != 0 && (code >> (f.exponent_bits + f.mantissa_bits) & 1);
  return negative ? -value : value;
}

uint64_t Numbers::Encode(double value) const {
  const FloatFormat& f = format_;
  const uint32_t magnitude_bits = f.exponent_bits + f.mantissa_bits;
  const uint64_t all = Mask(magnitude_bits);
  const uint64_t sign = uint64_t{std::signbit(value)} << magnitude_bits;
  if (std::isnan(value)) return sign | all;
  const uint64_t limit = all - (f.has_inf   ? Mask(f.mantissa_bits)
                                : f.has_nan ? 1
                                            : 0);
  if (std::isinf(value)) return sign | limit;
  if (value == 0) return sign;
  const int64_t exponent = std::max<int64_t>(std::ilogb(value) + f.bias, 1);
  // The leading one, and any carry from rounding, add to the exponent.
  const auto significand = static_cast<uint64_t>(std::nearbyint(
      std::ldexp(std::abs(value), f.mantissa_bits + f.bias - exponent)));
  const uint64_t code = ((exponent - 1) << f.mantissa_bits) + significand;
  return sign | std::min(code, limit);
}

double Numbers::ReadReal(const std::byte* array, int64_t offset) const {
  if (bits_ == 128) {
    return QuadToDouble(ReadBits(array, 2 * offset, 64),
                        ReadBits(array, 2 * offset + 1, 64));
  }
  if (kind_ == TypeKind::kFloat || kind_ == TypeKind::kComplex) {
    return Decode(ReadBits(array, offset, bits_));
  }
  const Scalar value = Read(array, offset);
  return kind_ == TypeKind::kSigned
             ? static_cast<double>(std::get<int64_t>(value))
             : static_cast<double>(std::get<uint64_t>(value));
}

Scalar Numbers::Read(const std::byte* array, int64_t offset) const {
  if (kind_ == TypeKind::kFloat) return ReadReal(array, offset);
  if (kind_ == TypeKind::kComplex) {
    return Complex{ReadReal(array, 2 * offset),
                   ReadReal(array, 2 * offset + 1)};
  }
  const uint64_t code = ReadBits(array, offset, bits_);
  if (kind_ != TypeKind::kSigned) return code;
  return static_cast<int64_t>(code << (64 - bits_)) >> (64 - bits_);
}

void Numbers::WriteReal(std::byte* array, int64_t offset, double value) const {
  WriteBits(array, offset, bits_, Encode(value));
}

void Numbers::Accumulate(std::byte* to, int64_t to_offset,
                         const std::byte* from, int64_t from_offset) const {
  if (kind_ == TypeKind::kFloat || kind_ == TypeKind::kComplex) {
    const int halves = kind_ == TypeKind::kComplex ? 2 : 1;
    for (int half = 0; half < halves; ++half) {
      const int64_t at = halves * to_offset + half;
      WriteReal(to, at,
                ReadReal(to, at) + ReadReal(from, halves * from_offset + half));
    }
    return;
  }
  const uint64_t a = ReadBits(to, to_offset, bits_);
  const uint64_t b = ReadBits(from, from_offset, bits_);
  WriteBits(to, to_offset, bits_, kind_ == TypeKind::kBool ? a | b : a + b);
}

}  // namespace hurray::internal
