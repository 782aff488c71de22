// The engines of one schedule, and their requests.
#ifndef KVFERRY_TESTS_SIM_WORLD_H_
#define KVFERRY_TESTS_SIM_WORLD_H_

#include <deque>
#include <vector>

#include "tests/sim/decode.h"
#include "tests/sim/prefill.h"

namespace kvferry::sim {

struct World {
  World(uint64_t seed, Tally& tally, bool trace)
      : schedule(seed, tally, trace) {}

  // Each gets a host of its own, unless the spec names one.
  Prefill* AddPrefill(EngineSpec spec);
  Decode* AddDecode(EngineSpec spec);

  // Now, from these ranks to those.
  Request& Start(Request request, const std::vector<Prefill*>& from,
                 const std::vector<Decode*>& to);

  // Runs to the end, closes everything, and checks that nothing is left.
  void Finish();

  Schedule schedule;
  Fabric fabric{schedule};
  std::deque<Request> requests;
  std::deque<Prefill> prefills;
  std::deque<Decode> decodes;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_WORLD_H_
