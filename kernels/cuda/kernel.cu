#include <cstddef>

#include "kernels/cuda/job.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/thread.h"

namespace kvferry::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kBlockThreads, 1)
    PagedCopyKernel(const std::byte* __restrict__ buffer, Launch launch) {
  RunThread(buffer, launch, blockIdx.x * kBlockThreads + threadIdx.x,
            gridDim.x * kBlockThreads);
}

}  // namespace

const void* Kernel() { return reinterpret_cast<const void*>(PagedCopyKernel); }

}  // namespace kvferry::kernels::cuda
