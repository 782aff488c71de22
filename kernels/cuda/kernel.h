// The CUDA kernel, in one size for each repertoire.
#ifndef KVFERRY_KERNELS_CUDA_KERNEL_H_
#define KVFERRY_KERNELS_CUDA_KERNEL_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/job.h"

namespace kvferry::kernels::cuda {

// For the CUDA runtime's functions. It takes a buffer in device memory, as
// LaunchWriter wrote it, and its Launch.
const void* Kernel(Repertoire repertoire);

// Queues the kernel. A block runs on one SM, so `max_blocks` caps the SMs used.
inline cudaError_t StartKernel(const std::byte* buffer, Launch launch,
                               uint32_t max_blocks, cudaStream_t stream) {
  constexpr uint32_t kWarps = kBlockThreads / kWarpThreads;
  const uint32_t blocks =
      std::min(max_blocks, (launch.tasks + kWarps - 1) / kWarps);
  void* arguments[] = {static_cast<void*>(&buffer), &launch};
  return cudaLaunchKernel(Kernel(launch.repertoire), dim3(blocks),
                          dim3(kBlockThreads), arguments, /*sharedMem=*/0,
                          stream);
}

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_KERNEL_H_
