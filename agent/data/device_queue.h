// Runs tasks on one device: the host or a GPU.
#ifndef KVFERRY_AGENT_DATA_DEVICE_QUEUE_H_
#define KVFERRY_AGENT_DATA_DEVICE_QUEUE_H_

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "agent/base/numa.h"
#include "agent/core/task.h"
#include "agent/data/staging_ring.h"
#include "agent/data/task_queue.h"
#include "agent/device/device.h"
#include "agent/telemetry/counters.h"
#include "agent/transport/lanes.h"

namespace kvferry::data {

// A small pull's pages may well be read while they are still in the cache.
kernels::Stores StoresFor(const core::Task& task);

// For the executor's thread, except Reserve, After, Close and device.
class DeviceQueue {
 public:
  struct Sizes {
    static Sizes For(const device::Device& device) {
      if (device.host_accessible())
        return {.slice = 8 << 20,
                .streamed = 1 << 20,
                .one_cache = CoresShareOneCache()};
      return {.slice = 128 << 20, .streamed = 128 << 10};
    }

    // Of one read in place: enough to hide the cost of a submission, and little
    // enough that a cancel does not wait long.
    int64_t slice;
    // Up to here a task waits for no other, and on the host it runs at once,
    // which is quicker than waking a copy thread. No chunk is larger.
    int64_t small = 1 << 20;
    size_t staging = 16 << 20;  // For chunks on a link.
    size_t slot =
        4 << 20;  // Equal everywhere, since a chunk goes from one to another.
    int64_t piece = transport::LaneHead::kMaxPayload;  // Of a task on a lane.
    int64_t streamed = 0;    // Up to here a pull is quicker without slots.
    bool one_cache = false;  // For all cores that copy, in any process.
  };

  DeviceQueue(Executor& executor, telemetry::Counters& counters,
              std::shared_ptr<device::Device> device, const Sizes& sizes)
      : executor_(executor),
        counters_(counters),
        device_(std::move(device)),
        host_accessible_(device_->host_accessible()),
        sizes_(sizes),
        large_(std::make_shared<TaskQueue>(executor)) {}

  // Allocates the staging of a device that needs it, unless that has been done.
  // Allocating may wait for the whole GPU, so it happens only here, before any
  // copy.
  absl::Status Reserve();

  bool host_accessible() const { return host_accessible_; }
  const Sizes& sizes() const { return sizes_; }

  // For blocking work on another thread, while one of its pools is held open.
  device::Device& device() const { return *device_; }

  // These two are true if the task has ended on return, and otherwise call
  // `done`. The copies are the task's, and the payload need not outlast the
  // call.
  bool Write(const core::Task& task, plan::Copies copies, const Done& done);
  bool Unpack(const core::Task& task, std::span<const std::byte> payload,
              const Done& done);
  // Slots wait for no other task, since their number bounds them.
  void PackSlot(const core::Task& task, std::byte* payload, device::Hints hints,
                Done done);
  void UnpackSlot(const core::Task& task, const std::byte* payload, bool paced,
                  Done done);
  // Cancels one pull's writes that have not started.
  void Drop(uint64_t order) { large_->Drop(order); }

  // Only where host_accessible.
  void PackNow(const core::Task& task, kernels::Stores stores,
               std::byte* payload);
  // Only where not. The payload is valid during `packed`.
  void Pack(const core::Task& task,
            std::function<void(const absl::Status&, const std::byte* payload)>
                packed);

  // Only where host_accessible, and on any thread.
  void RunNow(const plan::Copies& copies, kernels::Stores stores);
  void Submit(const plan::Copies& copies, device::Hints hints, Done done);
  // Work other than copies, in parts that the host's threads run. `cut` gives
  // them when its turn comes, unless it has been dropped.
  using Part = std::function<absl::Status()>;
  using Parts = std::vector<Part>;
  void Call(const Urgency& urgency, std::function<Parts()> cut,
            const Done& done);
  // For the copies that such parts stand for.
  void Count(std::span<const kernels::Copy> copies);

  void After(uintptr_t stream, Done done);

  // Waits for the device's work, and frees it. Not on the executor's thread.
  void Close();

 private:
  using Staged = std::function<void(std::byte* staging)>;

  void UnpackStaged(const core::Task& task, std::span<const std::byte> payload,
                    std::byte* staging, Done done);
  // Null where there is no room now.
  std::byte* TakeStaging(size_t bytes);
  // Staging is held only while the device works, so no peer makes it wait long.
  void AwaitStaging(size_t bytes, Staged staged);
  void ReturnStaging(const std::byte* staging);
  device::Done OnExecutor(Done done);

  Executor& executor_;
  telemetry::Counters& counters_;
  std::mutex mutex_;  // Orders Reserve and After with Close.
  std::shared_ptr<device::Device> device_;
  const bool host_accessible_;
  const Sizes sizes_;
  const std::shared_ptr<TaskQueue> large_;
  plan::Copies copies_;

  std::shared_ptr<std::byte> staging_;
  std::optional<telemetry::Held> counted_;
  std::optional<StagingRing> ring_;
  // The links' windows bound them, and their sources have put them in order.
  std::deque<std::pair<size_t, Staged>> waiters_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_DEVICE_QUEUE_H_
