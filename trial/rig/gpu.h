// Memory of a GPU, by its number among the visible ones. Without one, both fail
// and say why.
#ifndef KVFERRY_TRIAL_RIG_GPU_H_
#define KVFERRY_TRIAL_RIG_GPU_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "kvferry/memory.h"

namespace kvferry::trial {

absl::StatusOr<Memory> AllocateOnGpu(int gpu, int64_t bytes);

// To, from or within the GPU. It returns when the bytes are there.
absl::Status CopyWithGpu(std::byte* to, const std::byte* from, int64_t bytes);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_GPU_H_
