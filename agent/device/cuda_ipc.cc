#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "agent/device/cuda_context.h"
#include "agent/device/cuda_device.h"
#include "agent/device/cuda_virtual.h"

namespace kvferry::device {
namespace {

// Zero for a pointer that CUDA does not know. The attributes have up to 64
// bits, and every host that CUDA runs on is little-endian.
uint64_t Attribute(const void* pointer, CUpointer_attribute attribute) {
  uint64_t value = 0;
  const CUresult status = CudaDriver::Get().get_pointer_attribute(
      &value, attribute, reinterpret_cast<CUdeviceptr>(pointer));
  return status == CUDA_SUCCESS ? value : 0;
}

std::span<std::byte> AllocationOf(const void* pointer) {
  CUdeviceptr base = 0;
  size_t size = 0;
  if (CudaDriver::Get().get_address_range(
          &base, &size, reinterpret_cast<CUdeviceptr>(pointer)) ==
      CUDA_SUCCESS) {
    return {reinterpret_cast<std::byte*>(base), size};
  }
  // That is documented only for a process's own memory, and this for any.
  return {reinterpret_cast<std::byte*>(
              Attribute(pointer, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)),
          Attribute(pointer, CU_POINTER_ATTRIBUTE_RANGE_SIZE)};
}

std::string WhyNotExportable(int ordinal, const void* pointer) {
  if (Attribute(pointer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) !=
      CU_MEMORYTYPE_DEVICE) {
    return "the address is not in a GPU's memory";
  }
  const uint64_t owner =
      Attribute(pointer, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  if (owner != ordinal) {
    return "the memory is on CUDA device " + std::to_string(owner) +
           ", not on device " + std::to_string(ordinal);
  }
  return "";
}

}  // namespace

CudaResult<CudaExport> ExportCudaMemory(int ordinal, const void* pointer,
                                        size_t bytes) {
  const CudaScope scope(ordinal);
  std::string error = scope.error();
  if (error.empty()) error = WhyNotExportable(ordinal, pointer);
  if (!error.empty()) return {.error = error};
  if (!Attribute(pointer, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE))
    return ExportVirtualMemory(pointer, bytes);
  const std::span<std::byte> allocation = AllocationOf(pointer);
  cudaIpcMemHandle_t handle{};
  error = CudaError("cannot export the memory for CUDA IPC",
                    cudaIpcGetMemHandle(&handle, allocation.data()));
  if (!error.empty()) return {.error = error};
  return {{.handle = std::string(handle.reserved, sizeof handle.reserved),
           .base = allocation.data(),
           .size = allocation.size()}};
}

CudaResult<std::shared_ptr<std::byte>> ImportCudaMemory(int ordinal,
                                                        std::string_view handle,
                                                        uint64_t size) {
  const CudaScope scope(ordinal);
  if (!scope.error().empty()) return {.error = scope.error()};
  cudaIpcMemHandle_t raw{};
  if (handle.size() != sizeof raw)
    return ImportVirtualMemory(ordinal, handle, size);
  memcpy(&raw, handle.data(), sizeof raw);
  void* base = nullptr;
  const std::string error = CudaError(
      "cannot map the peer's GPU memory, which needs another process on this "
      "host and a GPU that this one can reach",
      cudaIpcOpenMemHandle(&base, raw, cudaIpcMemLazyEnablePeerAccess));
  if (!error.empty()) return {.error = error};
  const std::shared_ptr<std::byte> mapping(static_cast<std::byte*>(base),
                                           [ordinal](std::byte* mapped) {
                                             const CudaScope scope(ordinal);
                                             if (scope.error().empty())
                                               cudaIpcCloseMemHandle(mapped);
                                           });
  const std::span<std::byte> range = AllocationOf(base);
  const uint64_t mapped =
      range.empty() ? 0 : range.data() + range.size() - mapping.get();
  if (mapped < size) {
    return {.error = "the peer's GPU memory has " + std::to_string(mapped) +
                     " bytes, not the " + std::to_string(size) + " it claims"};
  }
  return {mapping};
}

}  // namespace kvferry::device
