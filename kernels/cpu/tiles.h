// Copies pieces whose contiguous runs are shorter than a cache line, such as
// transposed and split keys.
#ifndef KVFERRY_KERNELS_CPU_TILES_H_
#define KVFERRY_KERNELS_CPU_TILES_H_

#include "kernels/cpu/nest.h"
#include "kernels/cpu/rows.h"

namespace kvferry::kernels::cpu {

// Each piece is one tile of `nest`. Does not fence its stores.
void RunTiles(const Batch& batch, const Nest& nest);

}  // namespace kvferry::kernels::cpu

#endif  // KVFERRY_KERNELS_CPU_TILES_H_
