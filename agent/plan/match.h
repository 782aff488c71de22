// A source plane and a destination plane that hold the same heads: the unit
// that the planner judges.
#ifndef KVFERRY_AGENT_PLAN_MATCH_H_
#define KVFERRY_AGENT_PLAN_MATCH_H_

#include <span>
#include <string>

#include "agent/plan/plan.h"

namespace kvferry::plan {

struct Match {
  // One pool's half, from the first shared head on.
  struct Side {
    Side(const Plane& plane, const Heads& heads);

    float scale(int64_t head) const { return plane->scale(first_head + head); }

    const Plane* plane;
    int64_t first_head;  // Counted within the plane.
    int64_t offset;
    kernels::Layout layout;
  };

  Match(const Plane& from, const Plane& to, const Heads& heads);

  Heads heads;
  Side source;
  Side destination;
  bool scaled = false;  // Some head's scale differs between the sides.
};

// Why the matches of one layer need `convert`. Empty where they relocate: the
// values keep their bits, and every page keeps its inner arrangement.
std::string WhyConvert(const Geometry& destination,
                       std::span<const Match> layer);

// Whether one kernel should move `b` along with `a`, as a second part: they
// have the same form, and lie interleaved or end to end.
bool Fusable(const Match& a, const Match& b);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_MATCH_H_
