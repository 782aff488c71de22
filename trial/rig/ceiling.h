// The simplest way to move the same bytes: one memcpy, or for a path over the
// network, one plain socket from the prefill process.
#ifndef KVFERRY_TRIAL_RIG_CEILING_H_
#define KVFERRY_TRIAL_RIG_CEILING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "trial/rig/link.h"

namespace kvferry::trial {

class Ceiling {
 public:
  // Runs take turns along buffers of at least `working_set` bytes.
  static absl::StatusOr<Ceiling> Create(const Link& link, int64_t bytes,
                                        int64_t working_set);

  const char* name() const { return sender_ == nullptr ? "memcpy" : "socket"; }

  // Moves the bytes, and gives the seconds that it took.
  absl::StatusOr<double> Run();

 private:
  Prefill* sender_ = nullptr;
  bool on_gpu_ = false;  // The memcpy is within the GPU.
  Memory from_;
  Memory to_;
  int64_t bytes_ = 0;
  int64_t at_ = 0;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_CEILING_H_
