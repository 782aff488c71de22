#include "agent/runtime/copier.h"

#include "agent/base/status.h"
#include "agent/plan/walk.h"

namespace kvferry::runtime {

using telemetry::Counter;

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

absl::StatusOr<std::shared_ptr<std::byte>> Copier::TakeStaging() {
  std::shared_ptr<std::byte> buffer;
  if (!spare_.empty()) {
    buffer = std::move(spare_.back());
    spare_.pop_back();
    return buffer;
  }
  buffer = device_->AllocateStaging(kStagingBytes);
  if (buffer == nullptr) {
    return Exhausted("cannot allocate ", kStagingBytes,
                     " bytes of pinned memory for staging");
  }
  context_.counters.Add(Counter::kStagingBytes, kStagingBytes);
  return buffer;
}

void Copier::ReturnStaging(std::shared_ptr<std::byte> buffer) {
  spare_.push_back(std::move(buffer));
}

void Copier::Close() {
  const std::lock_guard lock(mutex_);
  context_.counters.Add(Counter::kStagingBytes, -spare_.size() * kStagingBytes);
  spare_.clear();
  device_.reset();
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
      done(error.empty()
               ? absl::OkStatus()
               : absl::InternalError(Cat("the device failed: ", error)));
    });
  };
}

}  // namespace kvferry::runtime
