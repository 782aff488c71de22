// The axes that two layouts have in common, from which both the CPU and the GPU
// build their loops.
#ifndef KVFERRY_KERNELS_AXES_H_
#define KVFERRY_KERNELS_AXES_H_

#include <array>
#include <cstdint>

#include "kernels/layout.h"

namespace kvferry::kernels {

struct Axis {
  int64_t extent = 1;
  int64_t source = 0;       // Stride in bytes.
  int64_t destination = 0;  // Stride in bytes.
  int64_t scale = 0;        // Stride in Copy::scales.
};

// Axes of extent above 1, by rising stride in the destination.
class Axes {
 public:
  // Slot, part, head and three for dim.
  static constexpr int kMax = 6;

  // Ignores an axis of extent 1.
  void Insert(const Axis& axis);
  Axis Remove(int index);

  // Joins neighbours where the outer one continues the inner one on both sides.
  void Merge();

  // Makes the axes along which the scale changes the outermost.
  void HoistScales();

  // Removes the innermost axis and returns its extent, if it has these strides
  // and one scale. Otherwise returns 1.
  int64_t TakeRun(int64_t source_stride, int64_t destination_stride);

  int size() const { return size_; }
  const Axis& operator[](int index) const { return axes_[index]; }
  const Axis* begin() const { return axes_.data(); }
  const Axis* end() const { return axes_.data() + size_; }

 private:
  std::array<Axis, kMax> axes_;
  int size_ = 0;
};

// The elements of one token. Where neither side's split of `dim` divides the
// other's, no set of axes covers them. The axes are then walked `phases` times,
// with phase i starting at element i * phase_step of each head.
struct TokenAxes {
  Axes axes;
  int64_t phases = 1;
  int64_t phase_step = 0;
};

// The axes are not merged.
TokenAxes CommonAxes(const Shape& shape, const Layout& source,
                     const Layout& destination, bool scaled);

// The offset in bytes of element `d` within its head.
inline int64_t DimOffset(const Layout& layout, int64_t d) {
  return d / layout.split * layout.dim_outer +
         d % layout.split * layout.dim_inner;
}

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_AXES_H_
