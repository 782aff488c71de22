// Arithmetic on sizes that come from untrusted bytes. A result that does not
// fit in an int64_t becomes kHuge, which no valid buffer can hold.
#ifndef HURRAY_SRC_SATURATING_H_
#define HURRAY_SRC_SATURATING_H_

#include <cstdint>

#include "absl/types/span.h"

namespace hurray::internal {

inline constexpr uint64_t kHuge = UINT64_MAX;

constexpr uint64_t Clamp(uint64_t n) { return n > INT64_MAX ? kHuge : n; }

constexpr uint64_t Add(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kHuge : Clamp(sum);
}

constexpr uint64_t Mul(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kHuge : Clamp(product);
}

constexpr uint64_t Pow2(uint64_t n) {
  return n < 63 ? uint64_t{1} << n : kHuge;
}

constexpr uint64_t CeilDiv(uint64_t a, uint64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

constexpr uint64_t Magnitude(int64_t n) {
  return n < 0 ? 0 - static_cast<uint64_t>(n) : n;
}

inline uint64_t Product(absl::Span<const uint64_t> factors) {
  uint64_t product = 1;
  for (uint64_t factor : factors) product = Mul(product, factor);
  return product;
}

}  // namespace hurray::internal

#endif  // HURRAY_SRC_SATURATING_H_
