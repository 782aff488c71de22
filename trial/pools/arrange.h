// Lays out one rank's pool in one run of bytes.
#ifndef KVFERRY_TRIAL_POOLS_ARRANGE_H_
#define KVFERRY_TRIAL_POOLS_ARRANGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kvferry/view.h"
#include "trial/pools/spec.h"

namespace kvferry::trial {

class Arrangement {
 public:
  static absl::StatusOr<Arrangement> Create(const PoolSpec& spec, int rank,
                                            int64_t pages, int64_t page_size);

  int64_t bytes() const { return bytes_; }

  // The pool's views, for memory that starts at `base`.
  std::vector<Part> At(std::byte* base,
                       const std::shared_ptr<const void>& owner = {},
                       const Location& location = {}) const;

  // The views at a made-up address, which is all that the planner needs.
  std::vector<Part> Nowhere() const;

 private:
  std::vector<Part> parts_;  // Each view's data is its offset.
  int64_t bytes_ = 0;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_ARRANGE_H_
