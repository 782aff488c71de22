// A model of the CUDA runtime's documented behaviour, with two GPUs. Streams
// run late and on other threads, and the kernel's own code runs on the CPU. It
// aborts on the default stream, on a launch from the wrong GPU's context, and
// on an event that is made while an engine captures a graph.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "kernels/cuda/kernel.h"
#include "tests/gpu/harness.h"
#include "tests/kernels/cuda_emulation.h"

using kvferry::gpu_test::Require;

struct CUevent_st {
  std::shared_future<void> end;  // Of the work before it, if there is any.
};

struct CUstream_st {
  int device = 0;
  bool capturing = false;
  CUevent_st tail;
};

namespace {

struct Allocation {
  size_t size = 0;
  int fd = -1;
  int pid = 0;  // Whose `fd` it is.
  int device = 0;
  bool on_device = true;
  bool exportable = false;
  int handle_types = -1;  // Of memory from cuMemCreate.
};

std::mutex mutex;  // Guards `allocations`, and all streams and events.
std::map<uintptr_t, Allocation> allocations;
std::atomic<bool> capture_intact = false;
std::atomic<bool> capture_under_way = false;
thread_local intptr_t context = 0;  // The device's ordinal plus one, or zero.
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

int Current() { return context == 0 ? 0 : static_cast<int>(context) - 1; }

// For the calls that ruin a global capture in any thread.
void UnsafeCall() {
  if (capture_mode == cudaStreamCaptureModeGlobal) capture_intact = false;
}

CUevent_st Snapshot(const CUevent_st& event) {
  const std::lock_guard lock(mutex);
  return event;
}

cudaError_t Wait(const CUevent_st& event) {
  if (event.end.valid()) event.end.wait();
  return cudaSuccess;
}

cudaError_t Queue(cudaStream_t stream, std::function<void()> work) {
  Require(stream != nullptr, "the default stream was used");
  const std::lock_guard lock(mutex);
  if (stream->capturing) return cudaSuccess;
  std::promise<void> ended;
  CUevent_st before = std::exchange(stream->tail, {ended.get_future()});
  std::thread([before = std::move(before), work = std::move(work),
               ended = std::move(ended)]() mutable {
    Wait(before);
    work();
    ended.set_value();
  }).detach();
  return cudaSuccess;
}

cudaError_t Map(void** pointer, const Allocation& allocation) {
  UnsafeCall();
  *pointer = mmap(nullptr, allocation.size, PROT_READ | PROT_WRITE, MAP_SHARED,
                  allocation.fd, 0);
  if (*pointer == MAP_FAILED) return cudaErrorMemoryAllocation;
  const std::lock_guard lock(mutex);
  allocations[reinterpret_cast<uintptr_t>(*pointer)] = allocation;
  return cudaSuccess;
}

cudaError_t Allocate(void** pointer, size_t size, bool on_device,
                     bool exportable) {
  const int fd = memfd_create("gpu", MFD_CLOEXEC);
  if (ftruncate(fd, static_cast<off_t>(size)) != 0)
    return cudaErrorMemoryAllocation;
  return Map(pointer, {size, fd, getpid(), Current(), on_device, exportable});
}

std::optional<std::pair<uintptr_t, Allocation>> Find(uintptr_t address) {
  const std::lock_guard lock(mutex);
  for (const auto& entry : allocations) {
    if (address - entry.first < entry.second.size) return entry;
  }
  return std::nullopt;
}

CUresult GetContext(intptr_t* current) {
  *current = context;
  return CUDA_SUCCESS;
}

CUresult SetContext(intptr_t current) {
  context = current;
  return CUDA_SUCCESS;
}

CUresult GetRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  const auto found = Find(address);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  *base = found->first;
  *size = found->second.size;
  return CUDA_SUCCESS;
}

CUresult GetAttribute(int* value, CUpointer_attribute name,
                      CUdeviceptr address) {
  const auto found = Find(address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  const Allocation& a = found->second;
  *value =
      std::map<CUpointer_attribute, int>{
          {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
           a.on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST},
          {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, a.device},
          {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, a.exportable}}
          .at(name);
  return CUDA_SUCCESS;
}

// Memory from cuMemCreate. A handle is a descriptor, with its types above that.
CUresult Create(CUmemGenericAllocationHandle* handle, size_t size,
                const CUmemAllocationProp* properties, unsigned long long) {
  const int fd = memfd_create("gpu", MFD_CLOEXEC);
  *handle = fd | uint64_t{properties->requestedHandleTypes} << 32;
  return ftruncate(fd, static_cast<off_t>(size)) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult Release(CUmemGenericAllocationHandle handle) {
  return close(static_cast<int>(handle)) == 0 ? CUDA_SUCCESS
                                              : CUDA_ERROR_INVALID_VALUE;
}

CUresult Retain(CUmemGenericAllocationHandle* handle, uintptr_t address) {
  const auto found = Find(address);
  if (!found || found->second.handle_types < 0) return CUDA_ERROR_INVALID_VALUE;
  *handle = dup(found->second.fd) |
            static_cast<uint64_t>(found->second.handle_types) << 32;
  return CUDA_SUCCESS;
}

CUresult GetProperties(CUmemAllocationProp* properties,
                       CUmemGenericAllocationHandle handle) {
  properties->requestedHandleTypes =
      static_cast<CUmemAllocationHandleType>(handle >> 32);
  return CUDA_SUCCESS;
}

// A fabric handle is a path, which keeps its descriptor open for good.
CUresult Export(void* shared, CUmemGenericAllocationHandle handle,
                CUmemAllocationHandleType type, unsigned long long) {
  if ((handle >> 32 & type) == 0) return CUDA_ERROR_NOT_PERMITTED;
  const int fd = dup(static_cast<int>(handle));
  if (type == CU_MEM_HANDLE_TYPE_FABRIC) {
    snprintf(static_cast<char*>(shared), sizeof(CUmemFabricHandle),
             "/proc/%d/fd/%d", getpid(), fd);
  } else {
    *static_cast<int*>(shared) = fd;
  }
  return CUDA_SUCCESS;
}

CUresult Import(CUmemGenericAllocationHandle* handle, void* shared,
                CUmemAllocationHandleType type) {
  const int fd =
      type == CU_MEM_HANDLE_TYPE_FABRIC
          ? open(static_cast<char*>(shared), O_RDWR | O_CLOEXEC)
          : dup(static_cast<int>(reinterpret_cast<intptr_t>(shared)));
  *handle = fd;
  return fd < 0 ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

CUresult Reserve(void** base, size_t size, size_t, CUdeviceptr,
                 unsigned long long) {
  *base = mmap(nullptr, size, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *base == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult FreeAddresses(void* base, size_t size) {
  Require(!Find(reinterpret_cast<uintptr_t>(base)),
          "mapped addresses were freed");
  return munmap(base, size) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// It cannot be touched before SetAccess.
CUresult MapHandle(void* address, size_t size, size_t,
                   CUmemGenericAllocationHandle handle, unsigned long long) {
  const int fd = dup(static_cast<int>(handle));
  if (mmap(address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) ==
      MAP_FAILED)
    return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(mutex);
  allocations[reinterpret_cast<uintptr_t>(address)] = {
      .size = size,
      .fd = fd,
      .device = Current(),
      .handle_types = static_cast<int>(handle >> 32)};
  return CUDA_SUCCESS;
}

CUresult Unmap(uintptr_t address, size_t size) {
  const std::lock_guard lock(mutex);
  const auto entry = allocations.extract(address);
  Require(entry && entry.mapped().size == size,
          "a part of a mapping was unmapped");
  close(entry.mapped().fd);
  return CUDA_SUCCESS;
}

CUresult SetAccess(void* base, size_t size, const CUmemAccessDesc*, size_t) {
  return mprotect(base, size, PROT_READ | PROT_WRITE) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

template <typename T, typename Value>
cudaError_t Give(T* out, const Value& value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

const void* kvferry::kernels::cuda::Kernel(Repertoire) { return &allocations; }

cudaError_t cudaDriverGetVersion(int* version) {
  return Give(version, CUDART_VERSION);
}
const char* cudaGetErrorString(cudaError_t) { return "emulated error"; }
cudaError_t cudaGetDeviceCount(int* count) { return Give(count, 2); }
cudaError_t cudaGetDevice(int* device) { return Give(device, Current()); }
cudaError_t cudaSetDevice(int device) { return Give(&context, device + 1); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  memset(&properties->uuid, 0xa0 + device, sizeof properties->uuid);
  properties->pciBusID = 0x1a + device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  snprintf(text, size, "0000:%s:00.0", device == 0 ? "1A" : "1B");
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int) {
  return name == cudaDevAttrMultiProcessorCount ? Give(value, 8)
                                                : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  return Give(highest, -5);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  return Give(
      function,
      std::map<std::string, void*>{
          {"cuMemCreate", reinterpret_cast<void*>(Create)},
          {"cuMemRelease", reinterpret_cast<void*>(Release)},
          {"cuMemRetainAllocationHandle", reinterpret_cast<void*>(Retain)},
          {"cuMemGetAllocationPropertiesFromHandle",
           reinterpret_cast<void*>(GetProperties)},
          {"cuMemExportToShareableHandle", reinterpret_cast<void*>(Export)},
          {"cuMemImportFromShareableHandle", reinterpret_cast<void*>(Import)},
          {"cuMemAddressReserve", reinterpret_cast<void*>(Reserve)},
          {"cuMemAddressFree", reinterpret_cast<void*>(FreeAddresses)},
          {"cuMemMap", reinterpret_cast<void*>(MapHandle)},
          {"cuMemUnmap", reinterpret_cast<void*>(Unmap)},
          {"cuMemSetAccess", reinterpret_cast<void*>(SetAccess)},
          {"cuCtxGetCurrent", reinterpret_cast<void*>(GetContext)},
          {"cuCtxSetCurrent", reinterpret_cast<void*>(SetContext)},
          {"cuMemGetAddressRange", reinterpret_cast<void*>(GetRange)},
          {"cuPointerGetAttribute",
           reinterpret_cast<void*>(GetAttribute)}}[name]);
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return Allocate(pointer, size, /*on_device=*/true, /*exportable=*/true);
}
cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
  return Allocate(pointer, size, /*on_device=*/true, /*exportable=*/false);
}
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return Allocate(pointer, size, /*on_device=*/false, /*exportable=*/false);
}

cudaError_t cudaFree(void* pointer) {
  UnsafeCall();
  const std::lock_guard lock(mutex);
  const auto entry = allocations.extract(reinterpret_cast<uintptr_t>(pointer));
  Require(!entry.empty(), "an unknown pointer was freed");
  munmap(pointer, entry.mapped().size);
  close(entry.mapped().fd);
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
cudaError_t cudaIpcCloseMemHandle(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  const auto found = Find(reinterpret_cast<uintptr_t>(pointer));
  if (!found || !found->second.exportable) return cudaErrorInvalidValue;
  memcpy(handle, &found->second, sizeof(Allocation));
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle,
                                 unsigned) {
  Allocation peer;
  memcpy(&peer, handle.reserved, sizeof peer);
  const std::string path =
      "/proc/" + std::to_string(peer.pid) + "/fd/" + std::to_string(peer.fd);
  peer.fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return Map(pointer, peer);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags,
                                         int) {
  Require(flags == cudaStreamNonBlocking, "a stream waits for the default one");
  return Give(stream, new CUstream_st{Current()});
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return cudaEventSynchronize(&stream->tail);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned) {
  return Queue(stream, [before = Snapshot(*event)] { Wait(before); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  Require((flags & cudaEventBlockingSync) != 0,
          "waiting for an event would spin");
  Require(!capture_under_way, "an event was made on the hot path");
  return Give(event, new CUevent_st);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  return Give(event, stream->tail);
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  UnsafeCall();
  return Wait(Snapshot(*event));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return Give(mode, std::exchange(capture_mode, *mode));
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  capture_intact = capture_under_way = true;
  return Give(&stream->capturing, true);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  cudaStreamCaptureStatus* status) {
  return Give(status, stream->capturing ? cudaStreamCaptureStatusActive
                                        : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t*) {
  capture_under_way = stream->capturing = false;
  return capture_intact ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                            cudaMemcpyKind, cudaStream_t stream) {
  return Queue(stream, [=] {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    memcpy(to, from, bytes);
  });
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes,
                            cudaStream_t stream) {
  return Queue(stream, [=] { memset(to, value, bytes); });
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function,
                               void* data) {
  return Queue(stream, [=] { function(data); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) {
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block,
                             void** arguments, size_t, cudaStream_t stream) {
  namespace cuda = kvferry::kernels::cuda;
  Require(stream->device == Current() && grid.x > 0, "an invalid launch");
  ++kvferry::gpu_test::launches;
  return Queue(stream, [buffer = *static_cast<const std::byte**>(arguments[0]),
                        launch = *static_cast<cuda::Launch*>(arguments[1]),
                        threads = grid.x * block.x] {
    cuda::EmulateGrid(buffer, launch, threads);
  });
}
