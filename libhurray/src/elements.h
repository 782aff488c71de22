// Single elements: their bits in a packed array, and their numeric values.
// Offsets count elements, and may be negative.
#ifndef HURRAY_SRC_ELEMENTS_H_
#define HURRAY_SRC_ELEMENTS_H_

#include <cstddef>
#include <cstdint>

#include "hurray/dense.h"

namespace hurray::internal {

// For widths up to 64.
uint64_t ReadBits(const std::byte* array, int64_t offset, uint32_t bits);
void WriteBits(std::byte* array, int64_t offset, uint32_t bits, uint64_t value);

// For any width.
void CopyElement(std::byte* to, int64_t to_offset, const std::byte* from,
                 int64_t from_offset, uint32_t bits);
bool IsZeroBits(const std::byte* array, int64_t offset, uint32_t bits);

// Converts between one type's bits and numbers.
class Numbers {
 public:
  explicit Numbers(ElementType type);
  explicit Numbers(const Descriptor& d);

  // False for extension types that are too wide or contradict themselves.
  bool readable() const { return kind_ != TypeKind::kUnknown; }
  // False too for types with no rounding rule here.
  bool writable() const { return writable_; }

  Scalar Read(const std::byte* array, int64_t offset) const;
  // For real types only.
  double ReadReal(const std::byte* array, int64_t offset) const;
  // For floats only. Rounds to nearest even. A type with no infinity saturates.
  void WriteReal(std::byte* array, int64_t offset, double value) const;
  // Adds in this type: integers wrap, and bools are ORed.
  void Accumulate(std::byte* to, int64_t to_offset, const std::byte* from,
                  int64_t from_offset) const;

 private:
  struct FloatFormat {
    uint32_t sign_bits = 0;
    uint32_t exponent_bits = 0;
    uint32_t mantissa_bits = 0;
    int64_t bias = 0;
    bool has_nan = false;
    bool has_inf = false;
  };

  double Decode(uint64_t code) const;
  uint64_t Encode(double value) const;

  TypeKind kind_;
  uint32_t bits_;  // Of one half, for a complex type.
  FloatFormat format_;
  bool writable_ = true;
};

}  // namespace hurray::internal

#endif  // HURRAY_SRC_ELEMENTS_H_
