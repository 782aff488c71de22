// The memory that a pool lives in, and the processor that copies it.
#ifndef KVFERRY_AGENT_DEVICE_DEVICE_H_
#define KVFERRY_AGENT_DEVICE_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/paged_copy.h"

namespace kvferry::device {

// Called exactly once, on any thread, when the work has ended and will touch
// no memory again. `error` is empty on success. It must not block.
using Done = std::function<void(std::string error)>;

struct Hints {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Hints(kernels::Stores stores, bool paced = false)
      : stores(stores), paced(paced) {}

  kernels::Stores stores;
  bool paced;  // By a NIC or PCIe, so that a small part of a GPU keeps up.
};

// Thread-safe. The destructor waits for submitted work.
class Device {
 public:
  virtual ~Device() = default;

  // Whether host code may touch this device's memory, and so run small copies
  // itself with kernels::RunOnCpu.
  virtual bool host_accessible() const = 0;

  // A buffer, aligned to 64 bytes or more, that both the host and this
  // device's copies can touch. Null when memory has run out. Slow, so callers
  // keep and reuse it.
  virtual std::shared_ptr<std::byte> AllocateStaging(size_t bytes) = 0;

  // The same, in the memory where pools lie.
  virtual std::shared_ptr<std::byte> AllocateOwn(size_t bytes) {
    return AllocateStaging(bytes);
  }

  // Starts the copies without blocking. Submissions may run in any order, or
  // at once. What `copies` point to (operations, tables and scales, all in
  // host memory) stays valid until `done`.
  virtual void Submit(std::span<const kernels::Copy> copies, Hints hints,
                      Done done) = 0;

  // Runs work of the host beside its copies.
  virtual void Call(const std::function<void()>& work) { work(); }

  // Calls `done` once the work now queued on the engine's `stream` has ended.
  virtual void After(uintptr_t stream, Done done) = 0;
};

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_DEVICE_H_
