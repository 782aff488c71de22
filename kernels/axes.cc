#include "kernels/axes.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "kernels/layout.h"

namespace kvferry::kernels {
namespace {

// How many elements of a head in a row lie at one stride.
int64_t EffectiveSplit(const Layout& layout, int64_t dim) {
  const bool even =
      layout.split == 1 || layout.dim_outer == layout.split * layout.dim_inner;
  return even ? dim : layout.split;
}

}  // namespace

void Axes::Insert(const Axis& axis) {
  if (axis.extent == 1) return;
  int i = size_++;
  for (;
       i > 0 && std::abs(axes_[i - 1].destination) > std::abs(axis.destination);
       --i) {
    axes_[i] = axes_[i - 1];
  }
  axes_[i] = axis;
}

Axis Axes::Remove(int index) {
  const Axis removed = axes_[index];
  std::copy(begin() + index + 1, end(), axes_.begin() + index);
  --size_;
  return removed;
}

void Axes::Merge() {
  for (int i = size_ - 1; i > 0; --i) {
    Axis& inner = axes_[i - 1];
    const Axis& outer = axes_[i];
    if (outer.source == inner.source * inner.extent &&
        outer.destination == inner.destination * inner.extent &&
        outer.scale == inner.scale * inner.extent) {
      inner.extent *= Remove(i).extent;
    }
  }
}

void Axes::HoistScales() {
  for (int i = size_ - 1, end = size_; i >= 0; --i) {
    if (axes_[i].scale == 0) continue;
    std::rotate(&axes_[i], &axes_[i] + 1, axes_.data() + end--);
  }
}

int64_t Axes::TakeRun(int64_t source_stride, int64_t destination_stride) {
  const Axis& inner = axes_[0];
  const bool run = size_ > 0 && inner.source == source_stride &&
                   inner.destination == destination_stride && inner.scale == 0;
  return run ? Remove(0).extent : 1;
}

TokenAxes CommonAxes(const Shape& shape, const Layout& source,
                     const Layout& destination, bool scaled) {
  TokenAxes token;
  const auto insert_dim = [&](int64_t step, int64_t end) {
    token.axes.Insert(
        {end / step, DimOffset(source, step), DimOffset(destination, step)});
  };
  const int64_t source_split = EffectiveSplit(source, shape.dim);
  const int64_t destination_split = EffectiveSplit(destination, shape.dim);
  const int64_t inner = std::gcd(source_split, destination_split);
  const int64_t period = std::lcm(source_split, destination_split);
  insert_dim(1, inner);
  if (period == std::max(source_split, destination_split)) {
    insert_dim(inner, period);
  } else {
    token.phases = period / inner;
    token.phase_step = inner;
  }
  insert_dim(period, shape.dim);
  token.axes.Insert(
      {shape.heads, source.head, destination.head, scaled ? 1 : 0});
  token.axes.Insert(
      {shape.parts, source.part, destination.part, scaled ? shape.heads : 0});
  return token;
}

}  // namespace kvferry::kernels
