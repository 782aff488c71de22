// Moves a two-dimensional array of short units, within the cache.
#ifndef KVFERRY_KERNELS_CPU_REORDER_H_
#define KVFERRY_KERNELS_CPU_REORDER_H_

#include <cstddef>
#include <cstdint>

#include "kernels/axes.h"

namespace kvferry::kernels::cpu {

// Copies `down` by `across` units. It transposes in registers where the source
// is contiguous going down and the destination going across. It prefetches
// the same units at `next`.
void Reorder(const std::byte* from, std::byte* to, int64_t unit_bytes,
             const Axis& down, const Axis& across, const std::byte* next);

}  // namespace kvferry::kernels::cpu

#endif  // KVFERRY_KERNELS_CPU_REORDER_H_
