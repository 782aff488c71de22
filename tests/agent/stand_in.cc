// Puts the `kvferry` command and the Python module on the stand-in GPU, when it
// is linked with their objects.
#include <cstring>

#include "tests/agent/test_gpu.h"
#include "trial/rig/gpu.h"

namespace kvferry {
namespace {

[[gnu::constructor]] void Install() { test::InstallTestGpu(); }

}  // namespace

absl::StatusOr<Memory> trial::AllocateOnGpu(int gpu, int64_t bytes) {
  if (gpu != 0) return absl::NotFoundError("the stand-in has only GPU 0");
  const test::GpuMemory memory = test::AllocateOnGpu(bytes);
  return Memory{{memory.device, static_cast<size_t>(bytes)}, memory.owner};
}

absl::Status trial::CopyWithGpu(std::byte* to, const std::byte* from,
                                int64_t bytes) {
  if (std::byte* alias = test::HostAliasOf(to)) to = alias;
  if (const std::byte* alias = test::HostAliasOf(from)) from = alias;
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

// For tests/python/support/gpu.py, which reads the first two members.
extern "C" test::GpuMemory* TestGpuAllocate(size_t bytes) {
  return new test::GpuMemory(test::AllocateOnGpu(bytes));
}

extern "C" void TestGpuFree(test::GpuMemory* memory) { delete memory; }

}  // namespace kvferry
