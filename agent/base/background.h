// A thread for calls that are too slow for the loop.
#ifndef KVFERRY_AGENT_BASE_BACKGROUND_H_
#define KVFERRY_AGENT_BASE_BACKGROUND_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "agent/base/shortage.h"
#include "agent/base/thread.h"

namespace kvferry {

// Runs tasks in order, on a thread that starts with the first. Thread-safe.
class Background {
 public:
  using Task = std::function<void()>;

  explicit Background(const char* name) : name_(name) {}
  ~Background() { Stop(); }

  // Once it has stopped, or while no thread can start, the task runs on the
  // caller's thread instead.
  void Run(Task task) {
    std::unique_lock lock(mutex_);
    if (stopped_ || !Start().ok()) {
      lock.unlock();
      return task();
    }
    tasks_.push_back(std::move(task));
    changed_.notify_one();
  }

  // Blocks until the tasks have run. Not from a task.
  void Stop() {
    std::unique_lock lock(mutex_);
    if (std::exchange(stopped_, true) || !thread_.joinable()) return;
    changed_.notify_one();
    lock.unlock();
    thread_.join();
  }

 private:
  absl::Status Start() {
    return UnlessShort([this] {
      if (!thread_.joinable()) thread_ = StartThread(name_, [this] { Work(); });
      return absl::OkStatus();
    });
  }

  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
      if (tasks_.empty()) return;
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
  }

  const char* const name_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_BACKGROUND_H_
