// Turns matched planes into a plan's steps.
#ifndef KVFERRY_AGENT_PLAN_STEPS_H_
#define KVFERRY_AGENT_PLAN_STEPS_H_

#include <array>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "agent/plan/match.h"
#include "agent/plan/plan.h"

namespace kvferry::plan {

class StepWriter {
 public:
  explicit StepWriter(Plan& plan) : plan_(plan) {}

  // Appends the steps of one layer. Layers come in rising order.
  absl::Status AddLayer(std::span<Match> layer);
  // The same in the plain order: by part, then head, then piece of dim.
  absl::Status AddPlainLayer(std::span<const Match> layer);

 private:
  // A box of heads and dims within fused parts.
  struct Box {
    int64_t first_head, heads, first_dim, dims;
  };

  absl::Status AddParts(std::span<const Match> parts);
  absl::Status AddStep(std::span<const Match> parts, const Box& box);
  const StepKernels* FindForm(const kernels::Shape& shape,
                              const kernels::Layout& from,
                              const kernels::Layout& to, bool scaled);

  Plan& plan_;
  absl::flat_hash_map<std::array<int64_t, 24>, const StepKernels*> forms_;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_STEPS_H_
