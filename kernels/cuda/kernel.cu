#include <cstddef>

#include "kernels/cuda/job.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/thread.h"

namespace kvferry::kernels::cuda {
namespace {

// The second bound caps the registers: at a third of an SM's, half, and all.
template <Repertoire kRepertoire, int kBlocksPerSm>
__global__ void __launch_bounds__(kBlockThreads, kBlocksPerSm)
    PagedCopyKernel(const std::byte* __restrict__ buffer, Launch launch) {
  RunThread<kRepertoire>(buffer, launch,
                         blockIdx.x * kBlockThreads + threadIdx.x,
                         gridDim.x * kBlockThreads);
}

}  // namespace

const void* Kernel(Repertoire repertoire) {
  using enum Repertoire;
  return reinterpret_cast<const void*>(
      repertoire == kMoves   ? PagedCopyKernel<kMoves, 3>
      : repertoire == kCasts ? PagedCopyKernel<kCasts, 2>
                             : PagedCopyKernel<kAll, 1>);
}

}  // namespace kvferry::kernels::cuda
