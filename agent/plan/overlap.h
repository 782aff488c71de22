// Whether a pool is fit to be written.
#ifndef KVFERRY_AGENT_PLAN_OVERLAP_H_
#define KVFERRY_AGENT_PLAN_OVERLAP_H_

#include "absl/status/status.h"
#include "agent/plan/geometry.h"

namespace kvferry::plan {

// Fails if two elements of the pool share a byte, naming their views. The
// answer is exact, except that strides too tangled to decide quickly fail too.
absl::Status CheckNoOverlap(const Geometry& geometry);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_OVERLAP_H_
