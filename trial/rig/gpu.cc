#include "trial/rig/gpu.h"

#ifdef KVFERRY_CUDA
#include <cuda_runtime_api.h>
#endif

#include "agent/base/status.h"

namespace kvferry::trial {
namespace {

absl::Status NoGpu(const char* why) {
  return Refused("cannot use GPU memory: ", why, "; try --memory host");
}

}  // namespace

#ifdef KVFERRY_CUDA

absl::StatusOr<Memory> AllocateOnGpu(int gpu, int64_t bytes) {
  void* data = nullptr;
  cudaError_t error = cudaSetDevice(gpu);
  if (error == cudaSuccess) error = cudaMalloc(&data, bytes);
  if (error != cudaSuccess) return NoGpu(cudaGetErrorString(error));
  return Memory{{static_cast<std::byte*>(data), static_cast<size_t>(bytes)},
                std::shared_ptr<void>(data, cudaFree)};
}

absl::Status CopyWithGpu(std::byte* to, const std::byte* from, int64_t bytes) {
  cudaError_t error =
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread);
  if (error == cudaSuccess) error = cudaStreamSynchronize(cudaStreamPerThread);
  return error == cudaSuccess ? absl::OkStatus()
                              : NoGpu(cudaGetErrorString(error));
}

#else

absl::StatusOr<Memory> AllocateOnGpu(int /*gpu*/, int64_t /*bytes*/) {
  return NoGpu("this kvferry was built without CUDA");
}

absl::Status CopyWithGpu(std::byte* /*to*/, const std::byte* /*from*/,
                         int64_t bytes) {
  return AllocateOnGpu(0, bytes).status();
}

#endif

}  // namespace kvferry::trial
