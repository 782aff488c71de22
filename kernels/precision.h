// What a cast does to values, for planning.
#ifndef KVFERRY_KERNELS_PRECISION_H_
#define KVFERRY_KERNELS_PRECISION_H_

#include "kernels/layout.h"

namespace kvferry::kernels {

// The factors that turn elements stored under one scale into elements under
// another. Both scales are finite and positive. Where their ratio is a power
// of two it becomes the one factor, so that the step is exact.
Scale ScaleBetween(float source_scale, float destination_scale);

// Whether the cast gives every finite value of the source, stored * scale,
// exactly. Neither type is kOpaque.
bool IsLossless(Type source, float source_scale, Type destination,
                float destination_scale);

}  // namespace kvferry::kernels

#endif  // KVFERRY_KERNELS_PRECISION_H_
