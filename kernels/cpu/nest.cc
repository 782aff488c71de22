#include "kernels/cpu/nest.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "kernels/axes.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cpu {
namespace {

Conversion ConversionOf(const PagedCopy& op) {
  Conversion conversion{.source_bytes = op.source().element_bytes,
                        .destination_bytes = op.destination().element_bytes};
  if (op.kind() == Kind::kZero) conversion.action = Conversion::Action::kZero;
  if (op.kind() == Kind::kCast) {
    conversion.action = Conversion::Action::kCast;
    conversion.from = op.source().type;
    conversion.to = op.destination().type;
  }
  return conversion;
}

// Removes the axis with one scale and the least `stride`, if there is one.
Axis TakeDensest(Axes& axes, int64_t Axis::* stride) {
  int best = -1;
  for (int i = 0; i < axes.size(); ++i) {
    if (axes[i].scale != 0) continue;
    if (best < 0 || std::abs(axes[i].*stride) < std::abs(axes[best].*stride)) {
      best = i;
    }
  }
  return best < 0 ? Axis{} : axes.Remove(best);
}

}  // namespace

Nest MakeNest(const PagedCopy& op, Axes token_axes, int64_t slots) {
  Nest nest{
      .slots = slots, .conversion = ConversionOf(op), .loops = token_axes};
  const int64_t source_bytes = nest.conversion.source_bytes;
  const int64_t destination_bytes = nest.conversion.destination_bytes;
  nest.loops.Insert({slots, op.source().slot, op.destination().slot});
  nest.loops.Merge();
  nest.run = nest.loops.TakeRun(source_bytes, destination_bytes);
  if (nest.run * std::min(source_bytes, destination_bytes) < kLineBytes) {
    nest.across = TakeDensest(nest.loops, &Axis::destination);
    nest.down = TakeDensest(nest.loops, &Axis::source);
  }
  // The fast casts build a table for each scale that they meet.
  nest.loops.HoistScales();
  return nest;
}

}  // namespace kvferry::kernels::cpu
