// Shares memory from cuMemCreate, such as PyTorch's expandable segments and the
// pools of vLLM's sleep mode. Both functions need a CudaScope.
#ifndef KVFERRY_AGENT_DEVICE_CUDA_VIRTUAL_H_
#define KVFERRY_AGENT_DEVICE_CUDA_VIRTUAL_H_

#include "agent/device/cuda_device.h"

namespace kvferry::device {

CudaResult<CudaExport> ExportVirtualMemory(const void* pointer, size_t bytes);

CudaResult<std::shared_ptr<std::byte>> ImportVirtualMemory(
    int ordinal, std::string_view handle, uint64_t size);

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_CUDA_VIRTUAL_H_
