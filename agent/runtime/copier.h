// Runs copies on one device, for the loop.
#ifndef KVFERRY_AGENT_RUNTIME_COPIER_H_
#define KVFERRY_AGENT_RUNTIME_COPIER_H_

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/device/device.h"
#include "agent/runtime/context.h"

namespace kvferry::runtime {

// For the loop's thread, except After and device.
class Copier {
 public:
  // Runs on the loop.
  using Done = std::function<void(const absl::Status&)>;

  static constexpr size_t kStagingBytes = 1 << 20;

  Copier(Context& context, std::shared_ptr<device::Device> device)
      : context_(context),
        device_(std::move(device)),
        host_accessible_(device_->host_accessible()) {}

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

  // A buffer of kStagingBytes. The links' windows bound how many are out.
  absl::StatusOr<std::shared_ptr<std::byte>> TakeStaging();
  void ReturnStaging(std::shared_ptr<std::byte> buffer);

  // Waits for the device's work, and frees it. Not on the loop's thread.
  void Close();

 private:
  void Count(std::span<const kernels::Copy> copies);
  device::Done OnLoop(Done done);

  Context& context_;
  std::mutex mutex_;  // Orders After with Close.
  std::shared_ptr<device::Device> device_;
  const bool host_accessible_;
  std::vector<std::shared_ptr<std::byte>> spare_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_COPIER_H_
