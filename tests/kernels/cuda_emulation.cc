#include "tests/kernels/cuda_emulation.h"

#include "kernels/cuda/thread.h"

namespace kvferry::kernels::cuda {

void EmulateGrid(const std::byte* buffer, const Launch& launch,
                 uint32_t threads) {
  for (uint32_t thread = threads; thread-- > 0;) {
    RunThread(buffer, launch, thread, threads);
  }
}

}  // namespace kvferry::kernels::cuda
