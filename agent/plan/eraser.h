// Zeroes the unused slots of the pages that a pull writes.
#ifndef KVFERRY_AGENT_PLAN_ERASER_H_
#define KVFERRY_AGENT_PLAN_ERASER_H_

#include <memory>
#include <vector>

#include "agent/plan/geometry.h"
#include "agent/plan/walk.h"

namespace kvferry::plan {

// Attention kernels mask by multiplying with zero, so a stale NaN in an unused
// slot would reach the output.
class Eraser {
 public:
  explicit Eraser(std::shared_ptr<const Geometry> geometry);

  // For a pull of tokens [begin, end), appends the copies that zero the rest of
  // its first and last pages, except the slots before `skip`.
  void Around(int64_t skip, int64_t begin, int64_t end, const Pages& pool,
              Copies& out) const;

 private:
  std::shared_ptr<const Geometry> geometry_;
  std::vector<std::shared_ptr<const kernels::PagedCopy>> kernels_;  // By plane.
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_ERASER_H_
