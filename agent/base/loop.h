// The thread that owns an agent's state.
#ifndef KVFERRY_AGENT_BASE_LOOP_H_
#define KVFERRY_AGENT_BASE_LOOP_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/base/clock.h"
#include "agent/base/file.h"

namespace kvferry {

// Runs posted tasks, timers and pollers. It polls while there is work and for
// a moment after, then sleeps. All but Post is for the loop's own thread.
class Loop {
 public:
  using Task = std::function<void()>;

  // Something that has to be polled while awake, such as a UCX worker.
  class Poller {
   public:
    virtual ~Poller() = default;
    // Does some work, and says whether there was any. It must not destroy a
    // poller.
    virtual bool Poll() = 0;
    // Asks to sleep until the descriptor is readable, or until Wake.
    virtual bool Arm() = 0;

   private:
    friend class Loop;
    bool awake_ = false;
    Time last_work_;
  };

  // Calls back once at the time set. Destroying it cancels the call.
  class Timer {
   public:
    Timer(Loop& loop, Task task) : loop_(loop), task_(std::move(task)) {}
    Timer(const Timer&) = delete;
    ~Timer() { Cancel(); }

    void Set(Time when);
    void SetAfter(Duration delay) { Set(loop_.clock().Now() + delay); }
    void Cancel();
    bool set() const { return set_; }
    Time when() const { return entry_->first; }

   private:
    friend class Loop;
    Loop& loop_;
    Task task_;
    bool set_ = false;
    std::multimap<Time, Timer*>::iterator entry_;
  };

  static absl::StatusOr<std::unique_ptr<Loop>> Create();
  ~Loop();

  // Thread-safe. Tasks run in order. False once the loop has stopped.
  bool Post(Task task);

  // From another thread: runs what is posted, then ends the thread.
  void Stop();

  bool OnThread() const { return std::this_thread::get_id() == thread_id_; }
  const Clock& clock() const { return clock_; }

  // Wakes the poller whenever the descriptor is readable, or also writable.
  void Watch(Poller* poller, int fd, bool for_writing = false);
  void Unwatch(int fd);

  // Before a poller is destroyed, and after its descriptors are unwatched.
  void Remove(Poller* poller);

  void Wake(Poller* poller);

 private:
  Loop(File epoll, File wake);

  void Run();
  bool RunTasks();
  bool RunPollers(Time now);
  bool RunTimers(Time now);
  void Sleep(Duration most);
  void Collect(Duration timeout);

  const File epoll_;
  const File wake_;
  SteadyClock clock_;

  std::mutex mutex_;
  std::vector<Task> posted_;
  bool sleeping_ = false;
  bool stopped_ = false;
  std::atomic<bool> any_posted_ = false;

  std::vector<Task> running_;
  std::vector<Poller*> awake_;
  size_t watched_ = 0;
  std::multimap<Time, Timer*> timers_;
  std::thread thread_;
  std::thread::id thread_id_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_LOOP_H_
