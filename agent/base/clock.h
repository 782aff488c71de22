// Time, behind an interface so that a simulation can supply its own.
#ifndef KVFERRY_AGENT_BASE_CLOCK_H_
#define KVFERRY_AGENT_BASE_CLOCK_H_

#include <chrono>

namespace kvferry {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::nanoseconds;

inline double Seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Monotonic and thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time Now() const = 0;
};

class SteadyClock final : public Clock {
 public:
  Time Now() const override { return std::chrono::steady_clock::now(); }
};

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_CLOCK_H_
