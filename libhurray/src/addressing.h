// Addresses in the six dense layouts. The layout's fields must be valid.
#ifndef HURRAY_SRC_ADDRESSING_H_
#define HURRAY_SRC_ADDRESSING_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "hurray/descriptor.h"

namespace hurray::internal {

using Index = absl::Span<const uint64_t>;

// How many elements a layout needs before and after element [0, ..., 0].
struct Reach {
  uint64_t before = 0;
  uint64_t after = 0;
};

// False if a dimension is empty or dynamic.
bool HasAddresses(const Dims& shape);

// Saturates. The shape must have addresses.
Reach ReachOf(const Dims& shape, const Layout& layout);

// Sets byte_offset to the least that the layout allows, and returns the size
// that buffer 0 then needs.
uint64_t FitBuffer(Descriptor& d);

// Maps an index inside the shape to its offset in elements.
class DenseAddresses {
 public:
  explicit DenseAddresses(const Descriptor& d);
  int64_t operator()(Index index) const;

 private:
  struct Tiling {
    const Dims* tile_shape;
    uint64_t tile_elements;
    Strides strides;
  };

  const Layout& layout_;
  std::vector<Tiling> tilings_;
  Strides strides_;
};

// Steps to the next index in row-major order. False after the last.
inline bool Advance(Dims& index, const Dims& shape) {
  for (size_t k = index.size(); k-- > 0;) {
    if (++index[k] < shape[k]) return true;
    index[k] = 0;
  }
  return false;
}

// Wraps instead of overflowing: an axis of size 1 may have any stride.
inline int64_t Dot(Index index, const Strides& strides) {
  uint64_t sum = 0;
  for (size_t k = 0; k < index.size(); ++k) sum += index[k] * strides[k];
  return sum;
}

}  // namespace hurray::internal

#endif  // HURRAY_SRC_ADDRESSING_H_
