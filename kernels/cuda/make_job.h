// Picks the widest accesses that a Copy's layouts and addresses allow.
#ifndef KVFERRY_KERNELS_CUDA_MAKE_JOB_H_
#define KVFERRY_KERNELS_CUDA_MAKE_JOB_H_

#include <cstdint>

#include "kernels/axes.h"
#include "kernels/cuda/job.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cuda {

// Fills in all of `job` but its tables and `end_task`, for the tokens at the
// start of `copy` that one method serves, and returns how many those are. The
// job's tables start at the page of the first token. A token of `copy` has at
// most kMaxCount bytes, and so have all its tokens together.
int64_t MakeJob(const Copy& copy, const TokenAxes& token, int64_t phase,
                Job& job);

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_MAKE_JOB_H_
