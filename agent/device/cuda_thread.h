// A thread that runs tasks in order with a GPU's context current.
#ifndef KVFERRY_AGENT_DEVICE_CUDA_THREAD_H_
#define KVFERRY_AGENT_DEVICE_CUDA_THREAD_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "agent/base/thread.h"
#include "agent/device/cuda_context.h"

namespace kvferry::device {

// Thread-safe. It sleeps while it has no task.
class CudaThread {
 public:
  explicit CudaThread(int ordinal)
      : thread_(StartThread("kvferry-cuda", [=, this] { Run(ordinal); })) {}

  // Runs the tasks that are left.
  ~CudaThread() {
    Post(nullptr);
    thread_.join();
  }

  void Post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

 private:
  void Run(int ordinal) {
    // Should this fail, so do the tasks' own calls, and they report it.
    const CudaScope scope(ordinal);
    while (const std::function<void()> task = Take()) task();
  }

  std::function<void()> Take() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !tasks_.empty(); });
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;  // An empty one ends the thread.
  std::thread thread_;
};

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_CUDA_THREAD_H_
