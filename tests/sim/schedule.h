// Time, chance and faults, all drawn from one seed.
#ifndef KVFERRY_TESTS_SIM_SCHEDULE_H_
#define KVFERRY_TESTS_SIM_SCHEDULE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "tests/core/rig.h"
#include "tests/sim/world.h"

namespace kvferry::sim {

using Millis = std::chrono::milliseconds;

enum class Fault {
  kSlowNetwork,
  kReorder,
  kDrop,
  kDuplicate,
  kCorrupt,  // Then every pull verifies.
  kDisconnect,
  kStall,
  kSlowDevice,
  kDeviceError,
  kShortLease,
  kShortTimeout,
  kRevoke,
  kCancel,
  kClosePool,
  kMissingOffer,
  kWrongTag,
  kCount
};

class Schedule {
 public:
  // A schedule has few kinds of fault, or the first would hide all the others.
  // One in five has none.
  Schedule(uint64_t seed, Tally& tally, bool trace);

  int Below(int count) { return random_() % count; }
  bool OneIn(int count) { return Below(count) == 0; }
  Millis Upto(int millis) { return Millis(Below(millis + 1)); }

  bool faultless() const { return faults_ == 0; }
  bool Has(Fault fault) const {
    return (faults_ >> static_cast<int>(fault) & 1) != 0;
  }
  bool Strikes(Fault fault, int one_in) { return Has(fault) && OneIn(one_in); }

  const Clock& clock() const { return clock_; }
  Time now() const { return clock_.now; }
  // Events of one time run in the order that they were added.
  void At(Time when, std::function<void()> event);
  void After(Duration delay, std::function<void()> event) {
    At(now() + delay, std::move(event));
  }
  // Runs until no event is left or a check has failed.
  void Run();

  // When a device that is given a copy now gets to it.
  Millis DeviceDelay() {
    return Upto(Strikes(Fault::kSlowDevice, 2) ? 200 : 3);
  }

  void Count(std::string_view outcome);
  // Prints a line, where the schedule is being replayed.
  bool tracing() const { return trace_; }
  void Trace(std::string_view line) const;

  void Check(bool holds, std::string_view claim);
  // The first claim that did not hold, or nothing.
  const std::string& broken() const { return broken_; }

 private:
  std::mt19937_64 random_;
  Tally& tally_;
  const bool trace_;
  uint32_t faults_ = 0;
  test::FakeClock clock_;
  std::multimap<Time, std::function<void()>> events_;
  std::string broken_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_SCHEDULE_H_
