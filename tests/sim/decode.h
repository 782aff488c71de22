// A decode rank: it starts pulls, and judges their bytes.
#ifndef KVFERRY_TESTS_SIM_DECODE_H_
#define KVFERRY_TESTS_SIM_DECODE_H_

#include <deque>

#include "tests/sim/engine.h"

namespace kvferry::sim {

class Decode final : public Engine {
 public:
  using Engine::Engine;

  // Renews the tickets while the request queues, then pulls or releases them.
  void Serve(Request& request);

 private:
  // What the oracle knows of a pull.
  struct Run {
    Request& request;
    std::vector<int32_t> table;
    core::PullSpec spec;
    bool final = false;
  };

  void Pull(Request& request, bool keep);
  void Release(Request& request);
  core::PullSpec SpecFor(const Request& request,
                         const std::vector<int32_t>& table, bool keep);
  void OnLayers(const Run& run, int layers);
  void OnFinal(Run& run, const absl::StatusOr<Report>& result);
  // Whether the slots of the first `layers` layers hold what they should.
  bool Right(const Run& run, int layers) const;
  bool Untouched(const Run& run, int tokens) const;

  std::deque<Run> runs_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_DECODE_H_
