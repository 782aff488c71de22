// A geometry as Hurray descriptors, for negotiation.
#ifndef KVFERRY_AGENT_PLAN_DESCRIPTION_H_
#define KVFERRY_AGENT_PLAN_DESCRIPTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "agent/plan/geometry.h"
#include "kvferry/v1/agent.pb.h"

namespace kvferry::plan {

// Its size does not depend on the number of pages.
absl::StatusOr<v1::Pool> Describe(const Geometry& geometry);

// Trusts nothing in the description.
absl::StatusOr<std::shared_ptr<const Geometry>> ReadDescription(
    const v1::Pool& description);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_DESCRIPTION_H_
