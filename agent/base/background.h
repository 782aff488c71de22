// A thread for calls that are too slow for the loop.
#ifndef KVFERRY_AGENT_BASE_BACKGROUND_H_
#define KVFERRY_AGENT_BASE_BACKGROUND_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "agent/base/thread.h"

namespace kvferry {

// Runs tasks in order, on a thread that starts with the first. Thread-safe.
class Background {
 public:
  using Task = std::function<void()>;

  // `around` runs on the thread, and calls its argument to do all the work.
  explicit Background(
      const char* name, std::function<void(const Task&)> around =
                            [](const Task& work) { work(); })
      : name_(name), around_(std::move(around)) {}
  ~Background() { Stop(); }

  // Starts the thread before its first task. Where there is no room for one, it
  // throws std::system_error.
  void Start() {
    if (thread_.joinable()) return;
    thread_ = StartThread(name_, [this] { around_([this] { Work(); }); });
  }

  // Once it has stopped, or while no thread can start, the task runs on the
  // caller's thread instead.
  void Run(Task task) {
    std::unique_lock lock(mutex_);
    if (stopped_ || !TryToStart()) {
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
  bool TryToStart() {
    try {
      Start();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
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
  const std::function<void(const Task&)> around_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_BACKGROUND_H_
