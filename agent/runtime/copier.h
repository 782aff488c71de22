// Runs copies on one device, for the loop.
#ifndef KVFERRY_AGENT_RUNTIME_COPIER_H_
#define KVFERRY_AGENT_RUNTIME_COPIER_H_

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "agent/device/device.h"
#include "agent/runtime/context.h"
#include "agent/runtime/staging_ring.h"

namespace kvferry::runtime {

// For the loop's thread, except Reserve, After and device.
class Copier {
 public:
  // Runs on the loop.
  using Done = std::function<void(const absl::Status&)>;

  using Staged = std::function<void(std::byte* staging)>;

  static constexpr size_t kStagingBytes = 16 << 20;
  // Larger than the chunks of any link.
  static constexpr size_t kMaxStagedBytes = 1 << 20;

  Copier(Context& context, std::shared_ptr<device::Device> device)
      : context_(context),
        device_(std::move(device)),
        host_accessible_(device_->host_accessible()) {}

  // Allocates the staging of a device that needs it, unless that has been done.
  // Allocating may wait for the whole GPU, so it happens only here, before any
  // copy.
  absl::Status Reserve();

  bool host_accessible() const { return host_accessible_; }
  // Of one read in place: enough to hide the cost of a submission, and little
  // enough that a cancel does not wait long.
  int64_t slice_bytes() const { return (host_accessible_ ? 8 : 128) << 20; }

  // For blocking work on another thread, while one of its pools is held open.
  device::Device& device() const { return *device_; }

  // On this thread. Only where host_accessible.
  void RunNow(std::span<const kernels::Copy> copies, kernels::Stores stores);
  void Submit(std::span<const kernels::Copy> copies, kernels::Stores stores,
              Done done);
  void After(uintptr_t stream, Done done);

  // Up to kMaxStagedBytes of staging. Null where there is no room now.
  std::byte* TakeStaging(size_t bytes);
  // Calls `staged` at once, or else in its turn, from ReturnStaging. Staging is
  // held only while the device works, so no peer can make that wait long.
  void WithStaging(size_t bytes, Staged staged);
  void ReturnStaging(const std::byte* staging);

  // Waits for the device's work, and frees it. Not on the loop's thread.
  void Close();

 private:
  struct Waiter {
    size_t bytes;
    Staged staged;
  };

  void Count(std::span<const kernels::Copy> copies);
  device::Done OnLoop(Done done);

  Context& context_;
  std::mutex mutex_;  // Orders Reserve and After with Close.
  std::shared_ptr<device::Device> device_;
  const bool host_accessible_;
  std::shared_ptr<std::byte> staging_;
  std::optional<telemetry::Held> counted_;
  std::optional<StagingRing> ring_;
  std::deque<Waiter> waiters_;  // The links' windows bound them.
  bool resuming_ = false;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_COPIER_H_
