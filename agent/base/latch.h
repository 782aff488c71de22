// A result that the loop hands to waiting threads.
#ifndef KVFERRY_AGENT_BASE_LATCH_H_
#define KVFERRY_AGENT_BASE_LATCH_H_

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "agent/base/clock.h"

namespace kvferry {

// Long enough to mean never, short enough to add to a time.
inline constexpr Duration kForever = std::chrono::hours(24 * 365 * 50);

inline Duration Bounded(absl::Duration duration) {
  return std::clamp<Duration>(absl::ToChronoNanoseconds(duration), Duration(),
                              kForever);
}

// The first value set stays. Thread-safe.
template <typename T>
class Latch {
 public:
  void Set(T value) {
    const std::lock_guard lock(mutex_);
    if (!value_) value_ = std::move(value);
    set_.notify_all();
  }

  std::optional<T> WaitFor(Duration timeout) {
    std::unique_lock lock(mutex_);
    set_.wait_for(lock, timeout, [&] { return value_.has_value(); });
    return value_;
  }

  // Gives nothing once `give_up`, which is asked now and then, says so.
  std::optional<T> WaitUnless(const std::function<bool()>& give_up) {
    while (true) {
      if (auto value = WaitFor(std::chrono::milliseconds(50))) return value;
      if (give_up && give_up()) return std::nullopt;
    }
  }

 private:
  std::mutex mutex_;
  std::condition_variable set_;
  std::optional<T> value_;
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_LATCH_H_
