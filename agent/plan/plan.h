// The planner: two geometries in, a plan or a refusal out. Pure, and the same
// on both sides of a transfer.
#ifndef KVFERRY_AGENT_PLAN_PLAN_H_
#define KVFERRY_AGENT_PLAN_PLAN_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/plan/geometry.h"
#include "agent/plan/step_kernels.h"

namespace kvferry::plan {

// In order of cost.
enum class Mode { kDirect, kRelocate, kConvert };

// "direct", "relocate" or "convert".
std::string_view Name(Mode mode);

// Heads by their number in the model. No heads is always {0, 0}.
struct Heads {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Heads&) const = default;
};

Heads Intersect(const Heads& a, const Heads& b);

// For each plane of a destination, some of its heads.
using Selection = std::vector<Heads>;

// Every head of every plane.
Selection Everything(const Geometry& destination);

// One token of a step takes at most this on the wire, so that a chunk of this
// size can always make progress.
inline constexpr int64_t kMaxStepBytes = 32 << 10;

// Elements of one layer that one kernel moves, for any range of tokens.
struct Step {
  struct Place {
    int region = 0;
    int64_t offset = 0;
  };
  const StepKernels* form = nullptr;
  int source_layer = 0;       // Index into the source's Geometry::layers.
  int destination_layer = 0;  // Likewise.
  Place source;
  Place destination;
  int64_t first_scale = -1;  // Index into Plan::scales, where form is scaled.
  int64_t bytes_before = 0;  // Per token on the wire, of all earlier steps.
};

// Plan::digest for the plain order of bytes, which docs/protocol.md defines.
inline constexpr uint64_t kPlainOrder = 1;

struct Plan {
  bool plain() const { return source->plain || destination->plain; }

  std::shared_ptr<const Geometry> source;
  std::shared_ptr<const Geometry> destination;
  Selection selection;  // What the steps fill.
  Residues tokens;      // Those that both pools hold.

  Mode mode = Mode::kRelocate;
  std::string reason;
  // The refusal for a pull that does not allow loss. OK where there is none.
  absl::Status loss;

  std::vector<Step> steps;  // By layer. Empty where the pools share nothing.
  std::vector<std::unique_ptr<const StepKernels>> forms;
  std::vector<kernels::Scale> scales;
  int64_t token_bytes = 0;  // On the wire.
  int64_t piece_bytes = 0;  // The shortest StepKernels::PieceBytes.
  // Of the wire format, to catch two versions that plan differently.
  uint64_t digest = 0;
};

using PlanPtr = std::shared_ptr<const Plan>;

// Plans the move of all that the two pools have in common. A refusal is
// kFailedPrecondition, and names the field and both values.
absl::StatusOr<PlanPtr> MakePlan(std::shared_ptr<const Geometry> source,
                                 std::shared_ptr<const Geometry> destination);

// The plan for a part of `plan`'s selection: `plan` itself, for the whole.
absl::StatusOr<PlanPtr> Restrict(const PlanPtr& plan,
                                 const Selection& selection);

// The refusal of two different model strings, or of two tags.
absl::Status CheckSame(std::string_view field, std::string_view source,
                       std::string_view destination);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_PLAN_H_
