// A decode rank: real Pulls, around a fake engine that judges their bytes.
#ifndef KVFERRY_TESTS_SIM_DECODE_H_
#define KVFERRY_TESTS_SIM_DECODE_H_

#include <deque>
#include <memory>
#include <vector>

#include "tests/sim/connection.h"

namespace kvferry::sim {

class Decode final : public Engine {
 public:
  Decode(Schedule& schedule, test::PoolShape shape,
         std::deque<Prefill>& prefills);
  ~Decode();

  // Renews the tickets while the request queues, then pulls or releases them.
  void Serve(const Request& request);

  // Call it once no event is left.
  void CheckEnd();

 private:
  class Run;

  void Pull(const Request& request, std::vector<int32_t> table, bool keep);
  void Release(const Request& request, int source);
  void OnFrame(int source, const v1::Frame& frame);

  const bool on_device_;
  std::deque<Connection> connections_;
  std::vector<bool> maps_;  // By source.
  std::vector<bool> stalled_;
  // Run i has the request ids from (i + 1) * kPullIds on.
  std::vector<std::unique_ptr<Run>> runs_;
};

}  // namespace kvferry::sim

#endif  // KVFERRY_TESTS_SIM_DECODE_H_
