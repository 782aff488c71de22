#include "python/binding/logs.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <tuple>
#include <vector>

#include "absl/time/clock.h"
#include "agent/telemetry/log.h"
#include "python/binding/interpreter.h"

namespace kvferry::python {
namespace {

constexpr size_t kMaxQueuedLines = 4096;

// Seconds since 1970, the level, the source and the message.
using Line = std::tuple<double, int, std::string, std::string>;

Line LineOf(const LogRecord& record) {
  return {absl::ToDoubleSeconds(record.time - absl::UnixEpoch()),
          static_cast<int>(record.level), std::string(record.source),
          std::string(record.message)};
}

// Nothing waits for the GIL while it holds this lock.
class LineQueue {
 public:
  void Push(const LogRecord& record) {
    const std::lock_guard lock(mutex_);
    // Lines that the logger may not even want must not crowd out a warning.
    const size_t room = record.level == LogLevel::kWarning ? 2 * kMaxQueuedLines
                                                           : kMaxQueuedLines;
    if (lines_.size() < room) {
      lines_.push_back(LineOf(record));
    } else {
      ++dropped_;
      worst_dropped_ = std::max(worst_dropped_, record.level);
    }
    undelivered_ = true;
    pushed_.notify_one();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    pushed_.wait(lock, [&] { return !lines_.empty(); });
  }

  std::vector<Line> Take() {
    const std::lock_guard lock(mutex_);
    if (const int64_t dropped = std::exchange(dropped_, 0)) {
      lines_.push_back(
          LineOf({absl::Now(), std::exchange(worst_dropped_, LogLevel::kDebug),
                  "kvferry",
                  Cat(dropped,
                      " lines were dropped, since Python did not take them")}));
    }
    return std::exchange(lines_, {});
  }

  void MarkDelivered() {
    const std::lock_guard lock(mutex_);
    undelivered_ = !lines_.empty();
  }

  // Also while the lines that were taken are still with their handlers.
  bool undelivered() const { return undelivered_; }

 private:
  std::mutex mutex_;
  std::condition_variable pushed_;
  std::vector<Line> lines_;
  int64_t dropped_ = 0;
  LogLevel worst_dropped_ = LogLevel::kDebug;
  std::atomic<bool> undelivered_ = false;
};

// Guarded by the GIL. None is ever freed, since a thread may wait on it at
// exit.
LineQueue* queue = new LineQueue;

}  // namespace

void BindLogs(nb::module_& module) {
  module.def("queue_logs", [](int default_level) {
    telemetry::SetDefaultLevel(static_cast<LogLevel>(default_level));
    SetLogSink([to = queue](const LogRecord& record) { to->Push(record); });
  });
  module.def("stop_queueing_logs", [] {
    SetLogSink(nullptr);
    telemetry::SetDefaultLevel(LogLevel::kWarning);
  });
  // After a fork, the old one's lock may be held and its lines are the
  // parent's.
  module.def("replace_log_queue", [] { queue = new LineQueue; });
  module.def("wait_for_logs", [] { Blocking([on = queue] { on->Wait(); }); });
  module.def("take_logs", [] { return queue->Take(); });
  module.def("mark_logs_delivered", [] { queue->MarkDelivered(); });
  module.def("has_undelivered_logs", [] { return queue->undelivered(); });
  module.def("chosen_log_level", []() -> std::optional<int> {
    const auto level = telemetry::ChosenLevel();
    return level ? std::optional(static_cast<int>(*level)) : std::nullopt;
  });
  module.def("print_log", [](double time, int level, const std::string& source,
                             const std::string& message) {
    Blocking([&] {
      telemetry::WriteToStderr({absl::UnixEpoch() + absl::Seconds(time),
                                static_cast<LogLevel>(level), source, message});
    });
  });
}

}  // namespace kvferry::python
