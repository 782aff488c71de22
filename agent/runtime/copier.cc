#include "agent/runtime/copier.h"

#include "agent/base/device_status.h"
#include "agent/base/status.h"
#include "agent/plan/walk.h"

namespace kvferry::runtime {

using telemetry::Counter;

absl::Status Copier::Reserve() {
  const std::lock_guard lock(mutex_);
  if (host_accessible_ || ring_) return absl::OkStatus();
  staging_ = device_->AllocateStaging(kStagingBytes);
  if (staging_ == nullptr) {
    return Exhausted("cannot allocate the ", kStagingBytes >> 20,
                     " MiB of pinned host memory that each GPU needs");
  }
  counted_.emplace(context_.counters, Counter::kStagingBytes, kStagingBytes);
  ring_.emplace(std::span(staging_.get(), kStagingBytes));
  return absl::OkStatus();
}

void Copier::RunNow(std::span<const kernels::Copy> copies,
                    kernels::Stores stores) {
  Count(copies);
  kernels::RunOnCpu(copies, stores);
}

void Copier::Submit(std::span<const kernels::Copy> copies,
                    kernels::Stores stores, Done done) {
  Count(copies);
  device_->Submit(copies, stores, OnLoop(std::move(done)));
}

void Copier::After(uintptr_t stream, Done done) {
  const std::lock_guard lock(mutex_);
  if (device_ != nullptr) device_->After(stream, OnLoop(std::move(done)));
}

std::byte* Copier::TakeStaging(size_t bytes) {
  return waiters_.empty() ? ring_->Take(bytes) : nullptr;
}

void Copier::WithStaging(size_t bytes, Staged staged) {
  if (std::byte* staging = TakeStaging(bytes)) return staged(staging);
  waiters_.push_back({bytes, std::move(staged)});
}

void Copier::ReturnStaging(const std::byte* staging) {
  ring_->Return(staging);
  // A waiter may give its staging straight back.
  if (std::exchange(resuming_, true)) return;
  while (!waiters_.empty()) {
    std::byte* taken = ring_->Take(waiters_.front().bytes);
    if (taken == nullptr) break;
    const Staged staged = std::move(waiters_.front().staged);
    waiters_.pop_front();
    staged(taken);
  }
  resuming_ = false;
}

void Copier::Close() {
  const std::lock_guard lock(mutex_);
  device_.reset();
  staging_.reset();
  counted_.reset();
}

void Copier::Count(std::span<const kernels::Copy> copies) {
  // In the order of kernels::Kind.
  constexpr std::array kCounters = {Counter::kByteCopyBytes,
                                    Counter::kRelayoutBytes,
                                    Counter::kCastBytes, Counter::kZeroBytes};
  std::array<int64_t, kCounters.size()> bytes = {};
  for (const kernels::Copy& copy : copies) {
    bytes[static_cast<int>(copy.op->kind())] += plan::BytesOf(copy);
  }
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] > 0) context_.counters.Add(kCounters[i], bytes[i]);
  }
}

device::Done Copier::OnLoop(Done done) {
  // Moved along, so that what `done` holds is dropped on the loop.
  return [loop = context_.loop.get(),
          done = std::move(done)](const std::string& error) mutable {
    loop->Post([done = std::exchange(done, nullptr), error] {
      done(DeviceStatus(error));
    });
  };
}

}  // namespace kvferry::runtime
