// Where an agent gets its devices.
#ifndef KVFERRY_AGENT_MEMORY_GPUS_H_
#define KVFERRY_AGENT_MEMORY_GPUS_H_

#include "absl/status/statusor.h"
#include "agent/base/status.h"
#include "agent/device/cuda_device.h"
#include "agent/device/host_device.h"
#include "kvferry/view.h"

namespace kvferry::memory {

// The functions of cuda_device.h, which tests replace before any agent starts.
struct Gpus {
  static Gpus& Get() {
    static Gpus gpus;
    return gpus;
  }

  decltype(&device::CreateCudaDevice) create = device::CreateCudaDevice;
  decltype(&device::CudaDeviceUuid) uuid = device::CudaDeviceUuid;
  decltype(&device::ExportCudaMemory) share = device::ExportCudaMemory;
  decltype(&device::ImportCudaMemory) map = device::ImportCudaMemory;
  decltype(&device::WithCudaContext) with_context = device::WithCudaContext;
  decltype(&device::CudaPciAddress) pci = device::CudaPciAddress;
};

inline absl::StatusOr<std::shared_ptr<device::Device>> OpenDevice(
    const Location& location, int copy_threads, int gpu_sms = 0) {
  if (location.kind == Location::Kind::kHost)
    return std::shared_ptr(device::CreateHostDevice(copy_threads));
  auto gpu = Gpus::Get().create(location.ordinal, {gpu_sms});
  if (!gpu.ok()) return Refused("cannot use GPU memory: ", gpu.error);
  return std::shared_ptr<device::Device>(std::move(gpu.value));
}

}  // namespace kvferry::memory

#endif  // KVFERRY_AGENT_MEMORY_GPUS_H_
