// KVFERRY_SIM_SEED=N replays one schedule and prints its events.
// KVFERRY_SIM_SCHEDULES=N runs that many, from the seed KVFERRY_SIM_FIRST on.
#include <cstdlib>
#include <iostream>

#include "agent/telemetry/log.h"
#include "gtest/gtest.h"
#include "tests/sim/simulate.h"

namespace kvferry::sim {
namespace {

// A simulation that never got to one of these would prove nothing about it.
constexpr const char* kOutcomes[] = {
    "no fault",
    "pull OK",
    "pull ABORTED",
    "pull CANCELLED",
    "pull DATA_LOSS",
    "pull DEADLINE_EXCEEDED",
    "pull FAILED_PRECONDITION",
    "pull INTERNAL",
    "pull UNAVAILABLE",
    "relocate over shm",
    "relocate over tcp",
    "convert over shm",
    "convert over tcp",
    "relocate over grpc",
    "a pull waited for its writes",
    "reported a layer",
    "kept",
    "token shards",
    "a prefix and a suffix",
    "an offer grew",
    "delivered",
    "offer released",
    "offer expired",
    "offer revoked",
    "renewed",
    "released before its offer",
    "a revoked offer waited for a pack",
    "mapped a pool after a failure",
    "restarted",
    "staged",
    "a task went on a lane",
    "a lane was cut",
    "8 frozen holders of slots",
    "64 peers and a pause",
    "a burst from one peer",
    "a burst from many peers",
    "lasting overload from one peer",
    "lasting overload from many peers",
};

TEST(Simulation, KeepsTheGuaranteesOnEverySchedule) {
  telemetry::SetDefaultLevel(LogLevel::kOff);
  Tally tally;
  if (const char* seed = std::getenv("KVFERRY_SIM_SEED")) {
    EXPECT_EQ(Simulate(std::stoull(seed), tally, /*trace=*/true), "");
    return;
  }
  const char* count = std::getenv("KVFERRY_SIM_SCHEDULES");
  const uint64_t schedules = count != nullptr ? std::stoull(count) : 10'000;
  const char* start = std::getenv("KVFERRY_SIM_FIRST");
  const uint64_t first = start != nullptr ? std::stoull(start) : 0;
  Tally failures;
  for (uint64_t seed = first; seed < first + schedules; ++seed) {
    const std::string broken = Simulate(seed, tally, /*trace=*/false);
    if (!broken.empty() && ++failures[broken] == 1) {
      ADD_FAILURE() << "broken: " << broken
                    << "\nreplay it with KVFERRY_SIM_SEED=" << seed;
    }
  }
  for (const auto& [claim, times] : failures) {
    std::cout << times << " schedules broke: " << claim << "\n";
  }
  for (const char* outcome : kOutcomes) {
    std::cout << tally[outcome] << "\t" << outcome << "\n";
    EXPECT_GE(tally[outcome], 3) << outcome;
  }
}

TEST(Simulation, ASeedReplaysItsSchedule) {
  telemetry::SetDefaultLevel(LogLevel::kOff);
  Tally first;
  Tally second;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    Simulate(seed, first, /*trace=*/false);
    Simulate(99 - seed, second, /*trace=*/false);
  }
  EXPECT_EQ(first, second);
}

}  // namespace
}  // namespace kvferry::sim
