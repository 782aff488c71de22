// Turns copies into the buffers that the kernel reads. Needs no CUDA.
#ifndef KVFERRY_KERNELS_CUDA_LAUNCH_WRITER_H_
#define KVFERRY_KERNELS_CUDA_LAUNCH_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cuda/job.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cuda {

// One launch covers all the copies, unless they outgrow the buffer.
class LaunchWriter {
 public:
  // The copies, and what they point to, outlive the writer.
  explicit LaunchWriter(std::span<const Copy> copies);

  // Whether launches of `buffer_bytes` can hold these copies: a token has at
  // most kMaxCount bytes, a page as many slots, and the scales half the buffer.
  static bool Fits(std::span<const Copy> copies, size_t buffer_bytes);

  bool done() const { return copies_.empty(); }

  // Writes the next launch, of at least one job. The buffer has from 4 KiB to
  // 1 GiB, and its address and size are multiples of 8. Allocates nothing.
  Launch Next(std::span<std::byte> buffer);

 private:
  void Advance(int64_t tokens, int64_t phases);

  std::span<const Copy> copies_;  // Those that are not yet fully written.
  int64_t phase_ = 0;
  int64_t token_ = 0;
};

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_LAUNCH_WRITER_H_
