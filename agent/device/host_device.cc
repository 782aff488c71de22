#include "agent/device/host_device.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <vector>

#include "agent/base/thread.h"

namespace kvferry::device {
namespace {

constexpr int64_t kTurnBytes = 512 << 10;

struct Job {
  // Moves the next turn's worth of the copies to `turn`.
  void Take(std::vector<kernels::Copy>& turn) {
    for (int64_t room = kTurnBytes; room > 0 && next < copies.size();) {
      kernels::Copy& copy = copies[next];
      const kernels::Shape& shape = copy.op->shape();
      const kernels::Layout& to = copy.op->destination();
      const int64_t each =
          shape.parts * shape.heads * shape.dim * to.element_bytes;
      int64_t tokens = room / each + 1;
      // Ending on a page keeps its runs whole, unless the page is huge.
      const int64_t rest = to.page_size - 1 -
                           (copy.destination.first + tokens - 1) % to.page_size;
      if (rest * each <= kTurnBytes) tokens += rest;
      tokens = std::min(tokens, copy.tokens);
      turn.push_back(copy);
      turn.back().tokens = tokens;
      copy.source.first += tokens;
      copy.destination.first += tokens;
      copy.tokens -= tokens;
      next += copy.tokens == 0;
      room -= tokens * each;
    }
  }

  std::vector<kernels::Copy> copies;
  kernels::Stores stores;
  Done done;
  size_t next = 0;
  int running = 0;
};

class HostDevice final : public Device {
 public:
  // Apart from the constructor, so that the destructor sees to the earlier
  // threads if one cannot start.
  void AddThread() {
    threads_.push_back(StartThread("kvferry-copy", [this] { Work(); }));
  }

  ~HostDevice() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  bool host_accessible() const override { return true; }

  std::shared_ptr<std::byte> AllocateStaging(size_t bytes) override {
    void* memory = std::aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (memory == nullptr) return nullptr;
    return {static_cast<std::byte*>(memory), std::free};
  }

  void Submit(std::span<const kernels::Copy> copies, Hints hints,
              Done done) override {
    auto job = std::make_shared<Job>(
        Job{{copies.begin(), copies.end()}, hints.stores, std::move(done)});
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    wake_.notify_one();
  }

  void Call(const std::function<void()>& work) override {
    Submit({}, kernels::Stores::kCached,
           [work](const std::string&) { work(); });
  }

  // The host has no streams: what the caller wrote is already there.
  void After(uintptr_t /*stream*/, Done done) override { done(""); }

 private:
  void Work() {
    // Or a small pull would wait milliseconds for a core that a large one has.
    ShortenTimeSlice(std::chrono::microseconds(200));
    std::vector<kernels::Copy> turn;
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return stopping_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      std::shared_ptr<Job> job = jobs_.front();
      turn.clear();
      job->Take(turn);
      ++job->running;
      if (job->next == job->copies.size()) jobs_.pop_front();
      const bool more = !jobs_.empty();
      lock.unlock();
      if (more) wake_.notify_one();
      kernels::RunOnCpu(turn, job->stores);
      lock.lock();
      if (--job->running == 0 && job->next == job->copies.size()) {
        lock.unlock();
        std::exchange(job->done, nullptr)("");
        lock.lock();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Job>> jobs_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace

std::unique_ptr<Device> CreateHostDevice(int threads) {
  auto device = std::make_unique<HostDevice>();
  for (int i = 0; i < threads; ++i) device->AddThread();
  return device;
}

}  // namespace kvferry::device
