#include "tests/kernels/cuda_emulation.h"

#include "kernels/cuda/thread.h"

namespace kvferry::kernels::cuda {

void EmulateGrid(const std::byte* buffer, const Launch& launch,
                 uint32_t threads) {
  using enum Repertoire;
  const auto run = launch.repertoire == kMoves   ? RunThread<kMoves>
                   : launch.repertoire == kCasts ? RunThread<kCasts>
                                                 : RunThread<kAll>;
  for (uint32_t thread = threads; thread-- > 0;) {
    run(buffer, launch, thread, threads);
  }
}

}  // namespace kvferry::kernels::cuda
