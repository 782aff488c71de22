// The loops that copy a segment: tokens that share a page on both sides.
#ifndef KVFERRY_KERNELS_CPU_NEST_H_
#define KVFERRY_KERNELS_CPU_NEST_H_

#include <cstdint>

#include "kernels/axes.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cpu {

inline constexpr int64_t kLineBytes = 64;

// What is done to each element.
struct Conversion {
  enum class Action : uint8_t { kMove, kCast, kZero };

  Action action = Action::kMove;
  Type from = Type::kOpaque;
  Type to = Type::kOpaque;
  int32_t source_bytes = 1;
  int32_t destination_bytes = 1;

  bool operator==(const Conversion&) const = default;
};

// Each turn of `loops` gives one piece, which has one scale. A piece is a row
// of `run` elements that are contiguous on both sides. Where such rows are
// shorter than a cache line, it is a tile of `down` by `across` of them.
struct Nest {
  int64_t slots = 0;
  Conversion conversion;
  int64_t run = 1;
  Axis across;  // The destination's next axis.
  Axis down;    // The source's next axis, apart from that.
  Axes loops;   // In the destination's order, so that stores are sequential.

  bool tiled() const { return across.extent > 1; }
};

Nest MakeNest(const PagedCopy& op, Axes token_axes, int64_t slots);

}  // namespace kvferry::kernels::cpu

#endif  // KVFERRY_KERNELS_CPU_NEST_H_
