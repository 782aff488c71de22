// Stands in for CUDA. Its memory faults when the host touches it, and its work
// ends late and out of order. Its IPC works between processes. It aborts where
// an agent's loop allocates, frees, maps or unmaps, since in CUDA each of those
// may wait for the whole GPU.
#ifndef KVFERRY_TESTS_AGENT_TEST_GPU_H_
#define KVFERRY_TESTS_AGENT_TEST_GPU_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace kvferry::test {

// Makes agents use it. Safe to repeat.
void InstallTestGpu();

struct GpuMemory {
  std::byte* device;  // What a pool is given.
  std::byte* host;    // The same bytes, for the test.
  std::shared_ptr<const void> owner;
};

// It starts inside a larger allocation, and off a page, as PyTorch's does.
GpuMemory AllocateOnGpu(size_t bytes, bool exportable = true);

// Where the test reaches the byte at a device address. Null for any other.
std::byte* HostAliasOf(const std::byte* device);

// How often this process has allocated staging.
int64_t StagingAllocations();

// How often it has made a GPU's context current for UCX.
int64_t ContextsEntered();

// While it lives, each launch waits this long, as behind an engine's kernel.
class LaunchDelay {
 public:
  explicit LaunchDelay(std::chrono::microseconds delay);
  ~LaunchDelay();

  // That one GPU had yet to write, at any time since.
  static int64_t MostBytesQueued();
};

// A stream whose earlier work lasts until Finish.
class TestStream {
 public:
  explicit TestStream(bool is_default = false);
  ~TestStream();

  uintptr_t handle() const {
    return is_default_ ? 0 : reinterpret_cast<uintptr_t>(this);
  }
  void Finish() const;

 private:
  const bool is_default_;
};

// While it lives, submitted work waits; with `fail`, it then ends in an error.
class GpuPause {
 public:
  explicit GpuPause(bool fail = false);
  ~GpuPause();

  // Blocks until this many submissions are waiting.
  static void AwaitWork(int submissions = 1);
};

// While it lives, mapping another process's memory waits; with `fail`, it then
// ends in an error.
class MapPause {
 public:
  explicit MapPause(bool fail = false);
  ~MapPause();

  static void AwaitCall();
};

}  // namespace kvferry::test

#endif  // KVFERRY_TESTS_AGENT_TEST_GPU_H_
