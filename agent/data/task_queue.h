// Lets a few tasks run at once, in the order of work.
#ifndef KVFERRY_AGENT_DATA_TASK_QUEUE_H_
#define KVFERRY_AGENT_DATA_TASK_QUEUE_H_

#include <functional>
#include <memory>
#include <utility>

#include <optional>
#include "absl/status/status.h"
#include "agent/base/executor.h"
#include "agent/base/order_of_work.h"

namespace kvferry::data {

// Runs on the executor, once, and never inside the call that was given it.
using Done = std::function<void(const absl::Status&)>;

// For the executor's thread.
class TaskQueue : public std::enable_shared_from_this<TaskQueue> {
 public:
  explicit TaskQueue(Executor& executor) : executor_(executor) {}

  void Add(const Urgency& urgency, std::function<void(Done)> start, Done done) {
    waiting_.Add({std::move(start), std::move(done)}, urgency);
    Pump();
  }

  // Cancels one pull's tasks that have not started.
  void Drop(uint64_t order) {
    for (Entry& entry : waiting_.RemoveAll(order)) {
      executor_.Post(
          [done = std::move(entry.done)] { done(absl::CancelledError()); });
    }
  }

 private:
  struct Entry {
    std::function<void(Done)> start;
    Done done;
  };

  // A pull has two under way, so one place is left for a short one.
  static constexpr int kAtOnce = 3;

  void Pump() {
    while (running_ < kAtOnce && !waiting_.empty()) {
      if (running_++ == 0) bulk_.emplace(executor_);
      Entry entry = waiting_.Pop(executor_.clock().Now());
      entry.start([self = shared_from_this(),
                   done = std::move(entry.done)](const absl::Status& status) {
        done(
            status);  // First, so that the pull's next task can have the place.
        if (--self->running_ == 0) self->bulk_.reset();
        self->Pump();
      });
    }
  }

  Executor& executor_;
  WorkQueue<Entry> waiting_;
  int running_ = 0;
  std::optional<Executor::Bulk> bulk_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_TASK_QUEUE_H_
