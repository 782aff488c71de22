#include "agent/data/device_queue.h"

#include <algorithm>
#include <array>
#include <vector>

#include <atomic>
#include "agent/base/device_status.h"
#include "agent/base/status.h"

namespace kvferry::data {

using telemetry::Counter;

kernels::Stores StoresFor(const core::Task& task) {
  constexpr int64_t kCachedBytes = 1 << 20;
  return task.walk != nullptr &&
                 task.walk->Bytes({0, task.walk->size()}) > kCachedBytes
             ? kernels::Stores::kStreaming
             : kernels::Stores::kCached;
}

absl::Status DeviceQueue::Reserve() {
  const std::lock_guard lock(mutex_);
  if (host_accessible_ || ring_) return absl::OkStatus();
  staging_ = device_->AllocateStaging(sizes_.staging);
  if (staging_ == nullptr) {
    return Exhausted("cannot allocate the ", sizes_.staging >> 20,
                     " MiB of pinned host memory that each GPU needs");
  }
  counted_.emplace(counters_, Counter::kStagingBytes, sizes_.staging);
  ring_.emplace(std::span(staging_.get(), sizes_.staging));
  return absl::OkStatus();
}

bool DeviceQueue::Write(const core::Task& task, plan::Copies copies,
                        const Done& done) {
  const kernels::Stores stores = StoresFor(task);
  if (task.bytes > sizes_.small) {
    large_->Add(
        task.urgency,
        [this, copies = std::move(copies), stores](Done ended) {
          Submit(copies, stores, std::move(ended));
        },
        done);
    return false;
  }
  host_accessible_ ? RunNow(copies, stores) : Submit(copies, stores, done);
  return host_accessible_;
}

bool DeviceQueue::Unpack(const core::Task& task,
                         std::span<const std::byte> payload, const Done& done) {
  if (host_accessible_) {
    copies_.clear();
    task.Unpack(payload.data(), copies_);
    RunNow(copies_, StoresFor(task));
    return true;
  }
  if (payload.size() > sizes_.staging / 2) {
    executor_.Post([done] {
      done(absl::DataLossError("a chunk is larger than any link's"));
    });
  } else if (std::byte* staging = TakeStaging(payload.size())) {
    UnpackStaged(task, payload, staging, done);
  } else {
    AwaitStaging(
        payload.size(),
        [this, task, done, kept = std::vector(payload.begin(), payload.end())](
            std::byte* room) { UnpackStaged(task, kept, room, done); });
  }
  return false;
}

void DeviceQueue::UnpackStaged(const core::Task& task,
                               std::span<const std::byte> payload,
                               std::byte* staging, Done done) {
  std::ranges::copy(payload, staging);
  counters_.Add(Counter::kCpuCopyBytes, payload.size());
  copies_.clear();
  task.Unpack(staging, copies_);
  Submit(copies_, {StoresFor(task), /*paced=*/true},
         [this, staging, done = std::move(done)](const absl::Status& status) {
           ReturnStaging(staging);
           done(status);
         });
}

void DeviceQueue::PackSlot(const core::Task& task, std::byte* payload,
                           device::Hints hints, Done done) {
  copies_.clear();
  task.Pack(payload, copies_);
  counters_.Add(Counter::kStagedBytes, task.bytes);
  Submit(copies_, hints, std::move(done));
}

void DeviceQueue::UnpackSlot(const core::Task& task, const std::byte* payload,
                             bool paced, Done done) {
  copies_.clear();
  task.Unpack(payload, copies_);
  counters_.Add(Counter::kStagedBytes, task.bytes);
  Submit(copies_, {StoresFor(task), paced}, std::move(done));
}

void DeviceQueue::Call(const Urgency& urgency, std::function<Parts()> cut,
                       const Done& done) {
  large_->Add(
      urgency,
      [this, cut = std::move(cut)](Done ended) {
        const Parts parts = cut();
        if (parts.empty()) {
          executor_.Post([ended = std::move(ended)] { ended({}); });
          return;
        }
        struct Results {
          explicit Results(size_t count) : each(count), left(count) {}
          std::vector<absl::Status> each;
          std::atomic<size_t> left;
          Done ended;
        };
        const auto results = std::make_shared<Results>(parts.size());
        results->ended = std::move(ended);
        for (size_t i = 0; i < parts.size(); ++i) {
          device_->Call([&executor = executor_, results, i, part = parts[i]] {
            results->each[i] = part();
            if (--results->left > 0) return;
            absl::Status status;
            for (const absl::Status& one : results->each) status.Update(one);
            executor.Post([ended = std::exchange(results->ended, nullptr),
                           status] { ended(status); });
          });
        }
      },
      done);
}

void DeviceQueue::PackNow(const core::Task& task, kernels::Stores stores,
                          std::byte* payload) {
  copies_.clear();
  task.Pack(payload, copies_);
  RunNow(copies_, stores);
}

void DeviceQueue::Pack(
    const core::Task& task,
    std::function<void(const absl::Status&, const std::byte*)> packed) {
  counters_.Add(Counter::kCpuCopyBytes,
                task.bytes);  // From staging to the link.
  Staged pack = [this, task, packed = std::move(packed)](std::byte* staging) {
    copies_.clear();
    task.Pack(staging, copies_);
    Submit(copies_, {kernels::Stores::kCached, /*paced=*/true},
           [this, packed, staging](const absl::Status& status) {
             packed(status, staging);
             ReturnStaging(staging);
           });
  };
  std::byte* staging = TakeStaging(task.bytes);
  staging != nullptr ? pack(staging)
                     : AwaitStaging(task.bytes, std::move(pack));
}

void DeviceQueue::RunNow(const plan::Copies& copies, kernels::Stores stores) {
  Count(copies);
  kernels::RunOnCpu(copies, stores);
}

void DeviceQueue::Submit(const plan::Copies& copies, device::Hints hints,
                         Done done) {
  Count(copies);
  device_->Submit(copies, hints, OnExecutor(std::move(done)));
}

void DeviceQueue::After(uintptr_t stream, Done done) {
  const std::lock_guard lock(mutex_);
  if (device_ != nullptr) device_->After(stream, OnExecutor(std::move(done)));
}

std::byte* DeviceQueue::TakeStaging(size_t bytes) {
  return waiters_.empty() ? ring_->Take(bytes) : nullptr;
}

void DeviceQueue::AwaitStaging(size_t bytes, Staged staged) {
  waiters_.emplace_back(bytes, std::move(staged));
}

void DeviceQueue::ReturnStaging(const std::byte* staging) {
  ring_->Return(staging);
  while (!waiters_.empty()) {
    std::byte* taken = ring_->Take(waiters_.front().first);
    if (taken == nullptr) break;
    waiters_.front().second(taken);
    waiters_.pop_front();
  }
}

void DeviceQueue::Close() {
  const std::lock_guard lock(mutex_);
  device_.reset();
  staging_.reset();
  counted_.reset();
}

void DeviceQueue::Count(std::span<const kernels::Copy> copies) {
  // In the order of kernels::Kind.
  constexpr std::array kCounters = {Counter::kByteCopyBytes,
                                    Counter::kRelayoutBytes,
                                    Counter::kCastBytes, Counter::kZeroBytes};
  std::array<int64_t, kCounters.size()> bytes = {};
  for (const kernels::Copy& copy : copies) {
    bytes[static_cast<int>(copy.op->kind())] += plan::BytesOf(copy);
  }
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == 0) continue;
    counters_.Add(kCounters[i], bytes[i]);
    if (host_accessible_ && kCounters[i] != Counter::kZeroBytes)
      counters_.Add(Counter::kCpuCopyBytes, bytes[i]);
  }
}

device::Done DeviceQueue::OnExecutor(Done done) {
  // Moved along, so that what `done` holds is dropped on the executor.
  return [&executor = executor_,
          done = std::move(done)](const std::string& error) mutable {
    executor.Post([done = std::exchange(done, nullptr), error] {
      done(DeviceStatus(error));
    });
  };
}

}  // namespace kvferry::data
