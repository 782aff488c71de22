#include "agent/device/cuda_context.h"

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "agent/device/cuda_device.h"

namespace kvferry::device {
namespace {

std::string NoCuda(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto name = [](int version) {
    return std::to_string(version / 1000) + "." +
           std::to_string(version % 1000 / 10);
  };
  return CudaError("cannot use CUDA: this kvferry was built with CUDA " +
                       name(CUDART_VERSION) +
                       ", which needs an NVIDIA GPU and a driver for CUDA " +
                       std::to_string(CUDART_VERSION / 1000) +
                       " or later, and " +
                       (driver == 0 ? "there is no driver"
                                    : "the driver is for CUDA " + name(driver)),
                   status);
}

template <typename Function>
std::string LookUp(const char* name, Function& function) {
  // A release in which the functions have the signatures of CudaDriver.
  constexpr unsigned kVersion = 12000;
  void* address = nullptr;
  const cudaError_t status = cudaGetDriverEntryPointByVersion(
      name, &address, kVersion, cudaEnableDefault, nullptr);
  if (status != cudaSuccess) return NoCuda(status);
  if (address == nullptr) return std::string("the CUDA driver lacks ") + name;
  function = reinterpret_cast<Function>(address);
  return "";
}

CudaDriver LoadDriver() {
  CudaDriver driver;
  const auto load = [&](const char* name, auto& function) {
    if (driver.error.empty()) driver.error = LookUp(name, function);
  };
  load("cuCtxGetCurrent", driver.get_context);
  load("cuCtxSetCurrent", driver.set_context);
  load("cuPointerGetAttribute", driver.get_pointer_attribute);
  load("cuMemGetAddressRange", driver.get_address_range);
  load("cuMemRetainAllocationHandle", driver.retain_handle);
  load("cuMemGetAllocationPropertiesFromHandle", driver.get_properties);
  load("cuMemExportToShareableHandle", driver.export_handle);
  load("cuMemImportFromShareableHandle", driver.import_handle);
  load("cuMemRelease", driver.release_handle);
  load("cuMemAddressReserve", driver.reserve_addresses);
  load("cuMemAddressFree", driver.free_addresses);
  load("cuMemMap", driver.map);
  load("cuMemUnmap", driver.unmap);
  load("cuMemSetAccess", driver.set_access);
  return driver;
}

}  // namespace

std::string CudaError(std::string_view what, cudaError_t status) {
  if (status == cudaSuccess) return "";
  return std::string(what) + ": " + cudaGetErrorString(status);
}

std::string CheckCudaOrdinal(int ordinal) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return NoCuda(status);
  if (ordinal >= 0 && ordinal < count) return "";
  return "there is no CUDA device " + std::to_string(ordinal) +
         ": this process sees " + std::to_string(count) +
         "; check CUDA_VISIBLE_DEVICES";
}

const CudaDriver& CudaDriver::Get() {
  // Never destroyed, since buffers may be freed while the process exits.
  static const auto* const driver = new CudaDriver(LoadDriver());
  return *driver;
}

CudaScope::CudaScope(int ordinal) : error_(CheckCudaOrdinal(ordinal)) {
  if (error_.empty()) error_ = CudaDriver::Get().error;
  if (!error_.empty()) return;
  entered_ = true;
  CudaDriver::Get().get_context(&previous_context_);
  // The device comes first, or the runtime might start a context on GPU 0.
  error_ = CudaError("cannot use the CUDA device", cudaSetDevice(ordinal));
  if (error_.empty()) {
    error_ = CudaError("cannot relax the thread's capture mode",
                       cudaThreadExchangeStreamCaptureMode(&mode_));
  }
}

CudaScope::~CudaScope() {
  if (error_.empty()) cudaThreadExchangeStreamCaptureMode(&mode_);
  // Not cudaSetDevice, which would create a context for a thread that had none.
  if (entered_) CudaDriver::Get().set_context(previous_context_);
}

void WithCudaContext(int ordinal, const std::function<void()>& work) {
  const CudaScope scope(ordinal);
  work();
}

static std::string ReadProperties(int ordinal, cudaDeviceProp& properties) {
  std::string error = CheckCudaOrdinal(ordinal);
  if (!error.empty()) return error;
  return CudaError("cannot read the CUDA device's properties",
                   cudaGetDeviceProperties(&properties, ordinal));
}

CudaResult<std::string> CudaPciAddress(int ordinal) {
  cudaDeviceProp properties{};
  const std::string error = ReadProperties(ordinal, properties);
  if (!error.empty()) return {.error = error};
  std::array<char, 32> address;
  std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.0",
                properties.pciDomainID, properties.pciBusID,
                properties.pciDeviceID);
  return {address.data()};
}

CudaResult<std::string> CudaDeviceUuid(int ordinal) {
  cudaDeviceProp properties{};
  const std::string error = ReadProperties(ordinal, properties);
  if (!error.empty()) return {.error = error};
  std::string uuid = "GPU";
  for (int i = 0; i < 16; ++i) {
    constexpr char kDigits[] = "0123456789abcdef";
    const auto byte = static_cast<uint8_t>(properties.uuid.bytes[i]);
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) uuid += '-';
    uuid += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return {uuid};
}

}  // namespace kvferry::device
