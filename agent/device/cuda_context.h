// What the users of the CUDA runtime in this folder share.
#ifndef KVFERRY_AGENT_DEVICE_CUDA_CONTEXT_H_
#define KVFERRY_AGENT_DEVICE_CUDA_CONTEXT_H_

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

namespace kvferry::device {

// Empty for cudaSuccess, and otherwise "<what>: <CUDA's words>".
std::string CudaError(std::string_view what, cudaError_t status);

// Empty where GPU `ordinal` exists. Creates no context.
std::string CheckCudaOrdinal(int ordinal);

// Functions that only the driver has. They are looked up at run time, so that
// the program starts without one.
struct CudaDriver {
  PFN_cuCtxGetCurrent_v4000 get_context = nullptr;
  PFN_cuCtxSetCurrent_v4000 set_context = nullptr;
  PFN_cuMemGetAddressRange_v3020 get_address_range = nullptr;
  PFN_cuPointerGetAttribute_v4000 get_pointer_attribute = nullptr;
  PFN_cuMemRetainAllocationHandle_v11000 retain_handle = nullptr;
  PFN_cuMemGetAllocationPropertiesFromHandle_v10020 get_properties = nullptr;
  PFN_cuMemExportToShareableHandle_v10020 export_handle = nullptr;
  PFN_cuMemImportFromShareableHandle_v10020 import_handle = nullptr;
  PFN_cuMemRelease_v10020 release_handle = nullptr;
  PFN_cuMemAddressReserve_v10020 reserve_addresses = nullptr;
  PFN_cuMemAddressFree_v10020 free_addresses = nullptr;
  PFN_cuMemMap_v10020 map = nullptr;
  PFN_cuMemUnmap_v10020 unmap = nullptr;
  PFN_cuMemSetAccess_v10020 set_access = nullptr;
  std::string error;

  static const CudaDriver& Get();
};

// Makes a GPU's primary context, which PyTorch uses too, current for a while.
// It also relaxes this thread's capture mode: by default, a call such as
// cudaEventSynchronize would ruin a graph capture in any other thread.
class CudaScope {
 public:
  explicit CudaScope(int ordinal);
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope();

  // Where this is not empty, the caller must make no CUDA call.
  const std::string& error() const { return error_; }

 private:
  std::string error_;
  bool entered_ = false;
  CUcontext previous_context_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_CUDA_CONTEXT_H_
