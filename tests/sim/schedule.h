// Time, chance and faults, all drawn from one seed.
#ifndef KVFERRY_TESTS_SIM_SCHEDULE_H_
#define KVFERRY_TESTS_SIM_SCHEDULE_H_

#include <chrono>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "tests/core/rig.h"
#include "tests/sim/simulate.h"

namespace kvferry::sim {

using Millis = std::chrono::milliseconds;
using namespace std::chrono_literals;

enum class Fault {
  // With only these, every pull must still succeed.
  kSlowNetwork,
  kReorder,
  kStall,
  kPause,  // Of a whole process.
  kSlowHandshake,
  kBrokenTransport,  // For a while, and while another one works.
  kFailedMapping,
  kSlowDevice,
  // These may fail pulls.
  kCorrupt,
  kDisconnect,
  kVanish,  // Connections die with no sign.
  kRestart,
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
  Schedule(uint64_t seed, Tally& tally, bool trace)
      : random_(seed), tally_(tally), trace_(trace) {}

  int Below(int count) { return random_() % count; }
  bool OneIn(int count) { return Below(count) == 0; }
  Millis Upto(int millis) { return Millis(Below(millis + 1)); }

  void Add(Fault fault) { faults_ |= 1 << static_cast<int>(fault); }
  bool Has(Fault fault) const {
    return (faults_ >> static_cast<int>(fault) & 1) != 0;
  }
  bool faultless() const { return faults_ == 0; }
  bool harmless() const {
    return faults_ < 1 << static_cast<int>(Fault::kCorrupt);
  }
  bool Strikes(Fault fault, int one_in) {
    return Has(fault) && now() < calm && OneIn(one_in);
  }

  const Clock& clock() const { return clock_; }
  Time now() const { return clock_.now; }
  // Events of one time run in the order that they were added.
  void At(Time when, std::function<void()> event);
  void After(Duration delay, std::function<void()> event) {
    At(now() + delay, std::move(event));
  }
  // Runs until no event is left or a check has failed.
  void Run();

  void Count(std::string_view outcome);
  // Prints a line, where the schedule is being replayed.
  bool tracing() const { return trace_; }
  void Trace(std::string_view line) const;

  void Check(bool holds, std::string_view claim);
  // The first claim that did not hold, or nothing.
  const std::string& broken() const { return broken_; }

  Time calm = Time::max();  // No fault strikes from then on.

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
