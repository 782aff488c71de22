// CUDA memory as a Device, and its sharing between processes.
//
// Every function is thread-safe, and leaves the thread's current CUDA context
// as it was. Without a driver, or in a build without CUDA, each returns an
// error that says so. Ordinals are those of CUDA_VISIBLE_DEVICES.
#ifndef KVFERRY_AGENT_DEVICE_CUDA_DEVICE_H_
#define KVFERRY_AGENT_DEVICE_CUDA_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <functional>
#include "agent/device/device.h"

namespace kvferry::device {

// A value, or why there is none.
template <typename T>
struct CudaResult {
  T value{};
  std::string error;

  bool ok() const { return error.empty(); }
};

struct CudaOptions {
  // The most SMs that copies occupy, so that the engine's kernels keep the
  // rest. Zero stands for a quarter of them, and 8 for copies that are paced.
  int max_sms = 0;
};

// The pools of a Copy lie in this GPU's memory, in its staging buffers, or in
// memory from ImportCudaMemory. It cannot reach ordinary host memory.
//
// `After` takes a cudaStream_t of this GPU, and fails for one that is capturing
// a graph. Freeing a staging buffer may wait for the whole GPU. A `done` must
// not destroy the device.
CudaResult<std::unique_ptr<Device>> CreateCudaDevice(
    int ordinal, const CudaOptions& options = {});

// "GPU-" and the UUID, as nvidia-smi prints it. Unlike the ordinal, it is the
// same in every process.
CudaResult<std::string> CudaDeviceUuid(int ordinal);

// Such as "0000:1b:00.0", as sysfs names the GPU.
CudaResult<std::string> CudaPciAddress(int ordinal);

// Runs `work` with the GPU's context current, as UCX needs to register memory.
void WithCudaContext(int ordinal, const std::function<void()>& work);

// Whole allocations, of which a PyTorch tensor is often only a part.
struct CudaExport {
  enum class Kind {
    kIpc,     // From cudaMalloc.
    kFiles,   // From cuMemCreate. An importer needs the right to trace this
              // process.
    kFabric,  // The same, for any host of one NVLink domain.
  };

  std::string handle;  // For ImportCudaMemory, in another process.
  const std::byte* base = nullptr;
  uint64_t size = 0;
  Kind kind = Kind::kIpc;
  std::shared_ptr<const void> owner;  // The handle is valid while it lives.
};

// Exports the allocations that hold these bytes, or says why it cannot. With
// kIpc that is the one that holds the first, and the caller checks the rest.
// CUDA leaves it undefined what an importer reads once that has been freed.
CudaResult<CudaExport> ExportCudaMemory(int ordinal, const void* pointer,
                                        size_t bytes);

// Maps an allocation for the copies of GPU `ordinal`, and returns its base.
// Fails where it has fewer than `size` bytes. The last copy of the pointer
// unmaps it, which may wait for the whole GPU.
CudaResult<std::shared_ptr<std::byte>> ImportCudaMemory(int ordinal,
                                                        std::string_view handle,
                                                        uint64_t size);

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_CUDA_DEVICE_H_
