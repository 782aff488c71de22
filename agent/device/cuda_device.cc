// One thread writes and queues launches, and another sleeps until each has
// ended. So Submit makes no CUDA call, and any number of them may be pending.
#include "agent/device/cuda_device.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "agent/base/background.h"
#include "agent/base/numa.h"
#include "agent/device/cuda_context.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/launch_writer.h"

namespace kvferry::device {
namespace {

using kernels::Copy;
using kernels::cuda::Launch;
using kernels::cuda::LaunchWriter;

constexpr int kSlots = 4;                 // Launches in flight.
constexpr size_t kSlotBytes = 2U << 20U;  // Enough for thousands of copies.
// A launch may wait milliseconds behind the engine's kernels, so submissions
// that wait together share one.
constexpr int64_t kBatchBytes = 128 << 20;
// By Little's law, a block with 32 KiB in flight moves about 30 GB/s. This
// leaves room above 400 Gbit/s for casts, and for the latency of PCIe.
constexpr int kPacedSms = 8;
constexpr int kWatchers = 4;
// Made at the start. Only if more calls of After than this wait at once does
// one of them make another.
constexpr int kEvents = 1024;

// Waiting for such an event sleeps instead of spinning.
constexpr unsigned kEventFlags =
    unsigned{cudaEventBlockingSync} | unsigned{cudaEventDisableTiming};

// With unified addressing, every GPU reaches this memory at the host's address.
std::shared_ptr<std::byte> AllocatePinned(int ordinal, size_t bytes) {
  const CudaScope scope(ordinal);
  const OnCpus near(CpusNear(CudaPciAddress(ordinal).value));
  void* memory = nullptr;
  if (!scope.error().empty() ||
      cudaHostAlloc(&memory, std::max<size_t>(bytes, 1),
                    unsigned{cudaHostAllocPortable} |
                        unsigned{cudaHostAllocMapped}) != cudaSuccess) {
    return nullptr;
  }
  return {static_cast<std::byte*>(memory), [ordinal](std::byte* pinned) {
            const CudaScope scope(ordinal);
            if (scope.error().empty()) cudaFreeHost(pinned);
          }};
}

// What one launch needs until it has ended.
struct Slot {
  std::byte* host = nullptr;
  std::byte* device = nullptr;
  cudaEvent_t uploaded = nullptr;
  cudaEvent_t ended = nullptr;
};

// Submissions that run, and end, together.
struct Batch {
  std::vector<Copy> copies;
  std::vector<Done> dones;
  int64_t bytes = 0;
  bool paced = true;
  std::string error;  // The first one. Only the finisher touches it.
};

int64_t BytesWritten(std::span<const Copy> copies) {
  int64_t bytes = 0;
  for (const Copy& copy : copies) {
    const kernels::Shape& shape = copy.op->shape();
    bytes += copy.tokens * shape.parts * shape.heads * shape.dim *
             copy.op->destination().element_bytes;
  }
  return bytes;
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {}

  ~CudaDevice() override {
    // A `done` may start more work, so no thread ends before all are idle.
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return pending_ == 0; });
    }
    launcher_.reset();
    finisher_.reset();
    for (auto& watcher : watchers_) watcher.reset();
    const CudaScope scope(ordinal_);
    if (!scope.error().empty()) return;
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
    for (cudaStream_t stream : {uploads_, kernels_}) {
      if (stream != nullptr) cudaStreamDestroy(stream);
    }
    if (device_buffers_ != nullptr) cudaFree(device_buffers_);
  }

  // Needs a CudaScope.
  cudaError_t Start(const CudaOptions& options) {
    int sms = 0;
    int lowest = 0;
    int highest = 0;
    cudaFuncAttributes attributes{};
    if (auto e = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount,
                                        ordinal_))
      return e;
    max_blocks_ =
        std::clamp(options.max_sms > 0 ? options.max_sms : sms / 4, 1, sms);
    paced_blocks_ = options.max_sms > 0
                        ? max_blocks_
                        : std::min<uint32_t>(kPacedSms, max_blocks_);
    // CUDA loads a kernel on first use, which may wait for the whole GPU.
    for (const auto repertoire : kernels::cuda::kRepertoires) {
      if (auto e = cudaFuncGetAttributes(&attributes,
                                         kernels::cuda::Kernel(repertoire)))
        return e;
    }
    // The few blocks go first, or a busy engine would hold up every transfer.
    if (auto e = cudaDeviceGetStreamPriorityRange(&lowest, &highest)) return e;
    for (cudaStream_t* stream : {&uploads_, &kernels_}) {
      if (auto e = cudaStreamCreateWithPriority(stream, cudaStreamNonBlocking,
                                                highest))
        return e;
    }
    if (auto e = MakeSlots()) return e;
    std::vector<cudaEvent_t> events(kEvents);
    for (cudaEvent_t& event : events) {
      if (auto e = TakeEvent(event)) return e;
    }
    spare_events_ = std::move(events);
    Start(launcher_);
    Start(finisher_);
    for (auto& watcher : watchers_) Start(watcher);
    return cudaSuccess;
  }

  bool host_accessible() const override { return false; }

  std::shared_ptr<std::byte> AllocateStaging(size_t bytes) override {
    return AllocatePinned(ordinal_, bytes);
  }

  std::shared_ptr<std::byte> AllocateOwn(size_t bytes) override {
    const CudaScope scope(ordinal_);
    void* memory = nullptr;
    if (!scope.error().empty() || cudaMalloc(&memory, bytes) != cudaSuccess)
      return nullptr;
    return {static_cast<std::byte*>(memory),
            [ordinal = ordinal_](std::byte* own) {
              const CudaScope scope(ordinal);
              if (scope.error().empty()) cudaFree(own);
            }};
  }

  void Submit(std::span<const Copy> copies, Hints hints, Done done) override {
    done = Track(std::move(done));
    if (!LaunchWriter::Fits(copies, kSlotBytes)) {
      return finisher_->Run([done = std::move(done)] {
        done(
            "a CUDA pool allows 1 GiB and 131072 scales for one token of a "
            "layer");
      });
    }
    const int64_t bytes = BytesWritten(copies);
    const std::lock_guard lock(mutex_);
    if (open_ == nullptr || open_->bytes + bytes > kBatchBytes) {
      open_ = std::make_shared<Batch>();
      launcher_->Run([this, batch = open_] { QueueLaunches(batch); });
    }
    open_->copies.insert(open_->copies.end(), copies.begin(), copies.end());
    open_->dones.push_back(std::move(done));
    open_->bytes += bytes;
    open_->paced &= hints.paced;
  }

  // An event costs the engine's stream nothing, where a callback would stall
  // it.
  void After(uintptr_t stream, Done done) override {
    cudaEvent_t event = nullptr;
    std::string error = Record(reinterpret_cast<cudaStream_t>(stream), event);
    WatcherOf(stream).Run([this, event, error = std::move(error),
                           done = Track(std::move(done))]() mutable {
      if (error.empty()) {
        error =
            CudaError("the engine's work failed", cudaEventSynchronize(event));
      }
      if (event != nullptr) {
        const std::lock_guard lock(mutex_);
        spare_events_.push_back(event);
      }
      done(std::move(error));
    });
  }

 private:
  cudaError_t MakeSlots() {
    host_buffers_ = AllocatePinned(ordinal_, kSlots * kSlotBytes);
    if (host_buffers_ == nullptr) return cudaErrorMemoryAllocation;
    if (auto e = cudaMalloc(&device_buffers_, kSlots * kSlotBytes)) return e;
    for (int i = 0; i < kSlots; ++i) {
      Slot slot{host_buffers_.get() + i * kSlotBytes,
                static_cast<std::byte*>(device_buffers_) + i * kSlotBytes};
      if (auto e = TakeEvent(slot.uploaded)) return e;
      if (auto e = TakeEvent(slot.ended)) return e;
      free_slots_.push_back(slot);
    }
    return cudaSuccess;
  }

  cudaError_t TakeEvent(cudaEvent_t& event) {
    std::unique_lock lock(mutex_);
    if (!spare_events_.empty()) {
      event = spare_events_.back();
      spare_events_.pop_back();
      return cudaSuccess;
    }
    lock.unlock();
    if (auto e = cudaEventCreateWithFlags(&event, kEventFlags)) return e;
    lock.lock();
    events_.push_back(event);
    return cudaSuccess;
  }

  // Makes the destructor wait until `done` has been called.
  Done Track(Done done) {
    const std::lock_guard lock(mutex_);
    ++pending_;
    return [this, done = std::move(done)](std::string error) {
      done(std::move(error));
      const std::lock_guard lock(mutex_);
      --pending_;
      changed_.notify_all();
    };
  }

  void Start(std::optional<Background>& thread) const {
    thread.emplace("kvferry-cuda", [ordinal = ordinal_](const auto& work) {
      // Should this fail, so do the tasks' own calls, and they report it.
      const CudaScope scope(ordinal);
      const OnCpus near(CpusNear(CudaPciAddress(ordinal).value));
      work();
    });
    thread->Start();
  }

  // Events of one stream end in order, so one thread can wait for them in turn.
  // Streams that must share a thread may delay each other.
  Background& WatcherOf(uintptr_t stream) {
    const std::lock_guard lock(mutex_);
    auto index = std::ranges::find(watched_, stream) - watched_.begin();
    if (index == kWatchers) {
      index = next_watcher_;
      next_watcher_ = (next_watcher_ + 1) % kWatchers;
      watched_[index] = stream;
    }
    return *watchers_[index];
  }

  std::string Record(cudaStream_t stream, cudaEvent_t& event) {
    const CudaScope scope(ordinal_);
    if (!scope.error().empty()) return scope.error();
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaError_t status = cudaStreamIsCapturing(stream, &capture);
    if (status == cudaSuccess && capture != cudaStreamCaptureStatusNone) {
      return "the stream is capturing a CUDA graph; call outside the capture";
    }
    if (status == cudaSuccess) status = TakeEvent(event);
    if (status == cudaSuccess) status = cudaEventRecord(event, stream);
    return CudaError(
        "cannot wait for the stream, which must be the pool's GPU's", status);
  }

  // Runs on the launcher.
  void QueueLaunches(const std::shared_ptr<Batch>& batch) {
    {
      // More may join for as long as it cannot start.
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return !free_slots_.empty(); });
      if (open_ == batch) open_ = nullptr;
    }
    std::string error;
    for (LaunchWriter writer(batch->copies); error.empty() && !writer.done();) {
      const Slot slot = TakeSlot();
      const Launch launch = writer.Next({slot.host, kSlotBytes});
      error = CudaError(
          "cannot start a copy on the GPU",
          Queue(slot, launch, batch->paced ? paced_blocks_ : max_blocks_));
      finisher_->Run([this, batch, slot, queued = error.empty()] {
        Finish(slot, queued, batch->error);
      });
    }
    finisher_->Run([batch, error] {
      for (const Done& done : batch->dones) {
        done(batch->error.empty() ? error : batch->error);
      }
    });
  }

  Slot TakeSlot() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !free_slots_.empty(); });
    const Slot slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  // The upload overlaps the kernels before it. Those share one stream, so that
  // the cap on SMs holds for all of them together.
  cudaError_t Queue(const Slot& slot, const Launch& launch, uint32_t blocks) {
    const auto upload = [&](size_t begin, size_t end) {
      if (begin == end) return cudaSuccess;
      return cudaMemcpyAsync(slot.device + begin, slot.host + begin,
                             end - begin, cudaMemcpyHostToDevice, uploads_);
    };
    if (auto e = upload(0, launch.jobs * sizeof(kernels::cuda::Job))) return e;
    if (auto e = upload(launch.tables_begin, kSlotBytes)) return e;
    if (auto e = cudaEventRecord(slot.uploaded, uploads_)) return e;
    if (auto e = cudaStreamWaitEvent(kernels_, slot.uploaded, 0)) return e;
    if (auto e =
            kernels::cuda::StartKernel(slot.device, launch, blocks, kernels_))
      return e;
    return cudaEventRecord(slot.ended, kernels_);
  }

  // Runs on the finisher.
  void Finish(const Slot& slot, bool queued, std::string& error) {
    if (queued) {
      const cudaError_t status = cudaEventSynchronize(slot.ended);
      if (error.empty()) error = CudaError("a copy failed on the GPU", status);
    } else {
      // Some of it may be running, with no event to tell its end.
      cudaStreamSynchronize(uploads_);
      cudaStreamSynchronize(kernels_);
    }
    const std::lock_guard lock(mutex_);
    free_slots_.push_back(slot);
    changed_.notify_all();
  }

  const int ordinal_;
  uint32_t max_blocks_ = 1;
  uint32_t paced_blocks_ = 1;
  cudaStream_t uploads_ = nullptr;
  cudaStream_t kernels_ = nullptr;
  std::shared_ptr<std::byte> host_buffers_;
  void* device_buffers_ = nullptr;

  std::mutex mutex_;  // Guards the members of this group.
  std::condition_variable changed_;
  int64_t pending_ = 0;
  std::shared_ptr<Batch> open_;  // The last one, until it starts.
  std::vector<Slot> free_slots_;
  std::vector<cudaEvent_t> events_;  // All that were made.
  std::vector<cudaEvent_t> spare_events_;
  std::array<std::optional<uintptr_t>, kWatchers> watched_;
  int next_watcher_ = 0;

  std::optional<Background> launcher_;
  std::optional<Background> finisher_;
  std::array<std::optional<Background>, kWatchers> watchers_;
};

}  // namespace

CudaResult<std::unique_ptr<Device>> CreateCudaDevice(
    int ordinal, const CudaOptions& options) {
  const CudaScope scope(ordinal);
  if (!scope.error().empty()) return {.error = scope.error()};
  auto device = std::make_unique<CudaDevice>(ordinal);
  const std::string error =
      CudaError("cannot set up CUDA device " + std::to_string(ordinal),
                device->Start(options));
  if (!error.empty()) return {.error = error};
  return {std::move(device)};
}

}  // namespace kvferry::device
