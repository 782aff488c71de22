// What the GPU tests and the benchmark share. A GPU machine may have nothing
// but nvcc and a C++ compiler, so there is no test framework.
#ifndef KVFERRY_TESTS_GPU_HARNESS_H_
#define KVFERRY_TESTS_GPU_HARNESS_H_

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <utility>

#include "agent/device/cuda_device.h"
#include "agent/device/device.h"

namespace kvferry::gpu_test {

using Here = std::source_location;

// Of the kernel. Only the emulated runtime counts them.
inline std::atomic<int> launches = 0;

// How many random batches the kernel is checked on.
inline uint64_t seeds = 600;

inline void Require(bool holds, const std::string& what,
                    Here here = Here::current()) {
  if (holds) return;
  fprintf(stderr, "FAILED at %s:%u: %s\n", here.file_name(), here.line(),
          what.c_str());
  _Exit(1);
}

inline void Ok(const std::string& error, Here here = Here::current()) {
  Require(error.empty(), error, here);
}

inline void Ok(cudaError_t status, Here here = Here::current()) {
  Require(status == cudaSuccess, cudaGetErrorString(status), here);
}

template <typename T>
T Value(device::CudaResult<T> result, Here here = Here::current()) {
  Ok(result.error, here);
  return std::move(result.value);
}

// A callback, and the error that it will be given.
inline std::pair<device::Done, std::future<std::string>> Completion() {
  auto promise = std::make_shared<std::promise<std::string>>();
  return {
      [promise](std::string error) { promise->set_value(std::move(error)); },
      promise->get_future()};
}

inline std::string Run(device::Device& device,
                       std::span<const kernels::Copy> copies) {
  auto [done, error] = Completion();
  device.Submit(copies, kernels::Stores::kStreaming, done);
  return error.get();
}

// A stream and memory on the current GPU, as an engine would have them.
class Engine {
 public:
  explicit Engine(size_t bytes) {
    Ok(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, 0));
    Ok(cudaMalloc(&memory_, bytes));
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    Ok(cudaFree(memory_));
    Ok(cudaStreamDestroy(stream_));
  }

  cudaStream_t stream() const { return stream_; }
  uintptr_t stream_handle() const {
    return reinterpret_cast<uintptr_t>(stream_);
  }
  std::byte* memory() const { return static_cast<std::byte*>(memory_); }

  void Memcpy(void* to, const void* from, size_t bytes) const {
    Ok(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    Ok(cudaStreamSynchronize(stream_));
  }

  void StartFill(size_t offset, int value, size_t bytes) const {
    Ok(cudaMemsetAsync(memory() + offset, value, bytes, stream_));
  }

 private:
  cudaStream_t stream_ = nullptr;
  void* memory_ = nullptr;
};

// Each works on the current GPU, which is `ordinal`.
void RunTests(int ordinal);
void RunImporter(int ordinal, const std::string& handle_in_hex);
void RunBenchmark(int ordinal, int64_t mebibytes);

}  // namespace kvferry::gpu_test

#endif  // KVFERRY_TESTS_GPU_HARNESS_H_
