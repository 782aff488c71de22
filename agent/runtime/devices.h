// Where an agent gets its GPUs.
#ifndef KVFERRY_AGENT_RUNTIME_DEVICES_H_
#define KVFERRY_AGENT_RUNTIME_DEVICES_H_

#include "absl/status/statusor.h"
#include "agent/base/status.h"
#include "agent/device/cuda_device.h"

namespace kvferry::runtime {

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
  decltype(&device::CudaPciAddress) pci = device::CudaPciAddress;
};

inline absl::StatusOr<std::shared_ptr<device::Device>> OpenGpu(int ordinal) {
  auto gpu = Gpus::Get().create(ordinal, {});
  if (!gpu.ok()) return Refused("cannot use GPU memory: ", gpu.error);
  return std::shared_ptr<device::Device>(std::move(gpu.value));
}

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_DEVICES_H_
