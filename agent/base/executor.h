// All that sessions know of threads and time. The loop is one executor, and the
// simulation has another.
#ifndef KVFERRY_AGENT_BASE_EXECUTOR_H_
#define KVFERRY_AGENT_BASE_EXECUTOR_H_

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "agent/base/clock.h"

namespace kvferry {

// All but Post and clock is for the executor's own thread.
class Executor {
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
    Timer(Executor& executor, Task task)
        : executor_(executor), task_(std::move(task)) {}
    Timer(const Timer&) = delete;
    ~Timer() { Cancel(); }

    void Set(Time when) {
      Cancel();
      entry_ = executor_.timers_.emplace(when, this);
      set_ = true;
    }

    void SetAfter(Duration delay) { Set(executor_.clock().Now() + delay); }

    // Only ever sooner: one that fires early costs less than one that moves all
    // the time.
    void SetBy(std::optional<Time> when) {
      if (when && (!set_ || *when < entry_->first)) Set(*when);
    }

    void Cancel() {
      if (std::exchange(set_, false)) executor_.timers_.erase(entry_);
    }

    bool set() const { return set_; }

   private:
    friend class Executor;
    Executor& executor_;
    Task task_;
    bool set_ = false;
    std::multimap<Time, Timer*>::iterator entry_;
  };

  // While one lives, megabytes are on the move, and nothing is gained by
  // spinning for a quick reply.
  class Bulk {
   public:
    explicit Bulk(Executor& executor) : executor_(executor) {
      ++executor_.bulk_;
    }
    Bulk(const Bulk&) = delete;
    ~Bulk() { --executor_.bulk_; }

   private:
    Executor& executor_;
  };

  virtual ~Executor() = default;

  virtual const Clock& clock() const = 0;

  // Tasks run in order. False once it has stopped.
  virtual bool Post(Task task) = 0;

  virtual void Wake(Poller* poller) = 0;
  // Before a poller is destroyed.
  virtual void Remove(Poller* poller) = 0;

 protected:
  bool in_bulk() const { return bulk_ > 0; }

  std::optional<Time> NextTimer() const {
    if (timers_.empty()) return std::nullopt;
    return timers_.begin()->first;
  }

  // Says whether any was due.
  bool RunTimers(Time now) {
    bool worked = false;
    while (!timers_.empty() && timers_.begin()->first <= now) {
      Timer* timer = timers_.begin()->second;
      timer->Cancel();
      const Task task = timer->task_;  // It may destroy its timer.
      task();
      worked = true;
    }
    return worked;
  }

 private:
  std::multimap<Time, Timer*> timers_;
  int bulk_ = 0;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_EXECUTOR_H_
