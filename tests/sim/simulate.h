// A seeded simulation of agents, with the real sessions and real bytes, over a
// clock, a network and devices that misbehave.
#ifndef KVFERRY_TESTS_SIM_SIMULATE_H_
#define KVFERRY_TESTS_SIM_SIMULATE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace kvferry::sim {

// How often each outcome occurred, by name.
using Tally = std::map<std::string, int64_t, std::less<>>;

// Returns the first guarantee that broke, or nothing. `trace` prints the
// events.
std::string Simulate(uint64_t seed, Tally& tally, bool trace);

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_SIMULATE_H_
