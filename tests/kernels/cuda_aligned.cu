// Each aligned path of the kernel on its own, so that cuda_code_test can tell
// their instructions apart. These never run.
#include "kernels/cuda/thread.h"

namespace kvferry::kernels::cuda {

extern "C" __global__ void move(const Share* share) { Move<16>(*share, false); }

extern "C" __global__ void patch_16_bits(const Share* share, bool casts) {
  Patch<2, 2>(*share, casts);
}

extern "C" __global__ void patch_32_bits(const Share* share, bool casts) {
  Patch<4, 4>(*share, casts);
}

}  // namespace kvferry::kernels::cuda
