// The kernels that move one shape between two layouts.
#ifndef KVFERRY_AGENT_PLAN_STEP_KERNELS_H_
#define KVFERRY_AGENT_PLAN_STEP_KERNELS_H_

#include <cstdint>
#include <memory>

#include "kernels/paged_copy.h"

namespace kvferry::plan {

// On the wire, the tokens of each source page are one dense block, with the
// axes in the source's order and the narrower of the two types. So packing
// never reorders, and a page that is partly wanted costs only its tokens.
class StepKernels {
 public:
  using Kernel = std::unique_ptr<const kernels::PagedCopy>;

  // Null where no kernel has these types. With `plain`, the wire has the
  // source's type in row-major order.
  static std::unique_ptr<const StepKernels> Create(
      const kernels::Shape& shape, const kernels::Layout& source,
      const kernels::Layout& destination, bool scaled, bool plain);

  // Pool to pool.
  const kernels::PagedCopy& direct() const { return *direct_; }
  // Pool to wire and wire to pool, for whole source pages.
  const kernels::PagedCopy& pack() const { return *pack_; }
  const kernels::PagedCopy& unpack() const { return *unpack_; }
  // The same for blocks of `slots` tokens.
  Kernel MakePack(int64_t slots) const;
  Kernel MakeUnpack(int64_t slots) const;

  kernels::Layout Wire(int64_t slots) const;
  int64_t token_bytes() const { return token_bytes_; }
  // The longest run of source bytes that is a run in the destination too, where
  // tokens are neighbours in multiples of `together`, or with zero always.
  int64_t PieceBytes(int64_t together) const;

 private:
  StepKernels() = default;

  bool scaled_ = false;
  bool plain_ = false;
  bool narrows_ = false;  // The cast is the source's job.
  int64_t token_bytes_ = 0;
  Kernel direct_;
  Kernel pack_;
  Kernel unpack_;
};

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_STEP_KERNELS_H_
