// cuda_device.h in a build without the CUDA Toolkit.
#include "agent/device/cuda_device.h"

namespace kvferry::device {
namespace {

constexpr char kAbsent[] =
    "this kvferry was built without CUDA; install the CUDA Toolkit 12.8 or "
    "later and build with -DKVFERRY_CUDA=ON";

}  // namespace

CudaResult<std::unique_ptr<Device>> CreateCudaDevice(
    int /*ordinal*/, const CudaOptions& /*options*/) {
  return {.error = kAbsent};
}

CudaResult<std::string> CudaDeviceUuid(int /*ordinal*/) {
  return {.error = kAbsent};
}

CudaResult<std::string> CudaPciAddress(int /*ordinal*/) {
  return {.error = kAbsent};
}

void WithCudaContext(int /*ordinal*/, const std::function<void()>& work) {
  work();
}

CudaResult<CudaExport> ExportCudaMemory(int /*ordinal*/,
                                        const void* /*pointer*/,
                                        size_t /*bytes*/) {
  return {.error = kAbsent};
}

CudaResult<std::shared_ptr<std::byte>> ImportCudaMemory(
    int /*ordinal*/, std::string_view /*handle*/, uint64_t /*size*/) {
  return {.error = kAbsent};
}

}  // namespace kvferry::device
