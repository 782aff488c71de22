// The table of ways to move pages. Pulls, borrows, `explain` and `doctor` all
// ask it.
#ifndef KVFERRY_AGENT_DATA_WAYS_H_
#define KVFERRY_AGENT_DATA_WAYS_H_

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "agent/plan/plan.h"
#include "agent/transport/route.h"

namespace kvferry::data {

// The best first.
enum class Way {
  kMapping,
  kCrossMemory,
  kWholePages,
  kGets,
  kMappedSlots,
  kSlotsByGets,
  kLanes,
  kStream
};
inline constexpr std::array kWays = {
    Way::kMapping,     Way::kCrossMemory, Way::kWholePages, Way::kGets,
    Way::kMappedSlots, Way::kSlotsByGets, Way::kLanes,      Way::kStream};

// "mapping", "one copy", "whole pages", "gets", "staged", "lanes" or "stream".
std::string_view Name(Way way);

struct Move {
  const transport::Route& route;
  Location::Kind from = Location::Kind::kHost;
  Location::Kind to = Location::Kind::kHost;
  const plan::Plan* plan = nullptr;  // Only gets need it.
  bool verify = false;
  bool small = false;  // It is quicker as a few chunks on the link.
  // Of each page, what several ranks in this agent take together.
  double joint_share = 0;
};

// OK where the way suits. It may still fail, as for memory that cannot be
// shared, and then pages stream.
absl::Status WhyNot(Way way, const Move& move);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_WAYS_H_
