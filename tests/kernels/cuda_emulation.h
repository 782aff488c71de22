// Runs the CUDA kernel's own code on the CPU.
#ifndef KVFERRY_TESTS_KERNELS_CUDA_EMULATION_H_
#define KVFERRY_TESTS_KERNELS_CUDA_EMULATION_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/job.h"

namespace kvferry::kernels::cuda {

// Runs every thread of the grid to its end, the last one first. Aborts on a
// misaligned access.
void EmulateGrid(const std::byte* buffer, const Launch& launch,
                 uint32_t threads);

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_TESTS_KERNELS_CUDA_EMULATION_H_
