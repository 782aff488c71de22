#include "kernels/cuda/make_job.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "kernels/axes.h"
#include "kernels/cuda/job.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cuda {
namespace {

constexpr int64_t kWidestAccess = 16;
constexpr int64_t kCacheLineBytes = 128;

Side MakeSide(const Tokens& tokens, const Layout& layout, int64_t d) {
  const int64_t position = tokens.PositionOf(0);
  const int64_t skipped =
      tokens.pages == nullptr ? position / layout.page_size : 0;
  return {.base = tokens.base + skipped * layout.page + DimOffset(layout, d),
          .page = layout.page,
          .slot = layout.page_size == 1 ? 0 : layout.slot,
          .page_size = Divisor(layout.page_size),
          .first = static_cast<uint32_t>(
              position % layout.page_size -
              (tokens.positions == nullptr ? 0 : position)),
          .type = layout.type,
          .element_bytes = static_cast<uint8_t>(layout.element_bytes)};
}

// The largest power of two, up to the widest access, that divides the address
// of each access.
int64_t Alignment(const Side& side, const Axes& axes, int64_t Axis::* stride) {
  int64_t bits = kWidestAccess | reinterpret_cast<intptr_t>(side.base) |
                 side.page | (side.column != 0 ? side.column : side.slot);
  for (const Axis& axis : axes) bits |= axis.*stride;
  return bits & -bits;
}

bool LinesAligned(const Job& job, const Axes& axes) {
  const auto aligned = [&](const Side& side, int64_t Axis::* stride) {
    return Alignment(side, axes, stride) >=
           std::min<int64_t>(kWidestAccess, kLineElements * side.element_bytes);
  };
  return aligned(job.source, &Axis::source) &&
         aligned(job.destination, &Axis::destination);
}

// Whether neighbouring tokens share cache lines, as in split or transposed
// keys.
bool SlotsAreClose(const Side& side) {
  return side.slot != 0 && std::abs(side.slot) < kCacheLineBytes;
}

int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// `units` steps from one unit to the next, inside `outer`.
void SetUnits(Method method, const Axis& units, const Axes& outer,
              int64_t tokens, Job& job) {
  job.method = method;
  job.tokens = tokens;
  job.units = 1;
  const auto append = [&job](const Axis& axis) {
    job.axes[job.axis_count++] = {Divisor(axis.extent),
                                  static_cast<uint32_t>(axis.scale),
                                  axis.source, axis.destination};
    job.units *= axis.extent;
  };
  if (units.extent > 1) append(units);
  std::for_each(outer.begin(), outer.end(), append);

  // A warp should touch whole sectors of 32 bytes on both sides.
  int shift = kWarpShift;
  if (SlotsAreClose(job.source) || SlotsAreClose(job.destination)) {
    shift = (job.source.column | job.destination.column) != 0 ? 4 : 2;
  }
  job.unit_shift = std::min<int>(shift, std::bit_width(job.units - 1));
  job.unit_tiles = Divisor(CeilDiv(job.units, 1 << job.unit_shift));
  job.tasks =
      job.unit_tiles.value() *
      CeilDiv(tokens, kTokensPerThread * kWarpThreads >> job.unit_shift);
}

// Units that are contiguous on both sides. Any layout has those.
void UseRows(Axes axes, int64_t tokens, Job& job) {
  const int64_t in = job.source.element_bytes;
  const int64_t out = job.destination.element_bytes;
  axes.Merge();
  const int64_t run = axes.TakeRun(in, out);
  if (!job.casts) {
    const int64_t bytes = run * in;
    const int64_t width =
        std::min({bytes & -bytes, Alignment(job.source, axes, &Axis::source),
                  Alignment(job.destination, axes, &Axis::destination)});
    job.unit_bytes = width;
    SetUnits(Method::kMove, {bytes / width, width, width}, axes, tokens, job);
  } else if (run % kLineElements == 0 && LinesAligned(job, axes)) {
    SetUnits(Method::kPatch,
             {run / kLineElements, in * kLineElements, out * kLineElements},
             axes, tokens, job);
  } else {
    SetUnits(Method::kElement, {run, in, out}, axes, tokens, job);
  }
}

// Takes each whole page as one token, so that runs can span its slots.
void UseWholePages(Axes axes, int64_t pages, Job& job) {
  axes.Insert(
      {job.source.page_size.value(), job.source.slot, job.destination.slot});
  for (Side* side : {&job.source, &job.destination}) {
    side->page_size = Divisor(1);
    side->slot = 0;
  }
  UseRows(axes, pages, job);
}

bool HasColumns(const Side& side) {
  return side.slot == side.element_bytes && side.element_bytes <= 4 &&
         side.page_size.value() % kTokensPerThread == 0;
}

// Squares of tokens by elements, for a side whose slots are contiguous. Leaves
// `job` as it was where the layouts have no such squares.
bool UseColumns(Axes axes, int64_t tokens, Job& job) {
  const bool in_columns = HasColumns(job.source);
  const bool out_columns = HasColumns(job.destination);
  axes.Merge();
  const Axis* const line =
      std::find_if(axes.begin(), axes.end(), [&](const Axis& axis) {
        return axis.scale == 0 && axis.extent % kLineElements == 0 &&
               axis.source != 0 &&
               (in_columns || axis.source == job.source.element_bytes) &&
               (out_columns ||
                axis.destination == job.destination.element_bytes);
      });
  if (line == axes.end()) return false;
  const Axis axis = axes.Remove(static_cast<int>(line - axes.begin()));
  Job squares = job;
  if (in_columns) squares.source.column = axis.source;
  if (out_columns) squares.destination.column = axis.destination;
  if (!LinesAligned(squares, axes)) return false;
  job = squares;
  SetUnits(Method::kPatch,
           {axis.extent / kLineElements, axis.source * kLineElements,
            axis.destination * kLineElements},
           axes, tokens, job);
  return true;
}

// Whether whole pages give longer runs than tokens do.
bool PagesAgree(const PagedCopy& op, const Side& in, const Side& out) {
  const int64_t page_size = out.page_size.value();
  const int64_t elements = op.shape().parts * op.shape().heads * op.shape().dim;
  return (op.kind() == Kind::kZero || op.kind() == Kind::kByteCopy) &&
         SlotsAreClose(out) && in.page_size.value() == page_size &&
         in.first == out.first &&
         page_size * elements <= kMaxCount / out.element_bytes;
}

// Whether a side has columns, and the other side's start at the same tokens.
bool ColumnsAgree(const Side& in, const Side& out) {
  if (HasColumns(in) != HasColumns(out)) return true;
  return HasColumns(in) && (in.first - out.first) % kTokensPerThread == 0;
}

// The tokens before the first whole group, or all where there is no such group.
int64_t TokensBeforeGroup(const Side& side, int64_t group, int64_t tokens) {
  const int64_t lead = (group - side.first % group) % group;
  return tokens - lead < group ? tokens : lead;
}

}  // namespace

int64_t MakeJob(const Copy& copy, const TokenAxes& token, int64_t phase,
                Job& job) {
  const PagedCopy& op = *copy.op;
  const int64_t d = phase * token.phase_step;
  const bool zero = op.kind() == Kind::kZero;
  job = {
      .casts = op.kind() == Kind::kCast,
      .source = MakeSide(zero ? copy.destination : copy.source, op.source(), d),
      .destination = MakeSide(copy.destination, op.destination(), d)};
  Side& in = job.source;
  const Side& out = job.destination;
  if (zero) in.base = nullptr;

  int64_t tokens = copy.tokens;
  const int64_t page_size = out.page_size.value();
  const bool dense =
      copy.source.positions == nullptr && copy.destination.positions == nullptr;
  if (dense && PagesAgree(op, in, out)) {
    tokens = TokensBeforeGroup(out, page_size, copy.tokens);
    if (tokens == 0) {
      UseWholePages(token.axes, copy.tokens / page_size, job);
      return job.tokens * page_size;
    }
  } else if (dense && !zero && ColumnsAgree(in, out)) {
    tokens = TokensBeforeGroup(HasColumns(in) ? in : out, kTokensPerThread,
                               copy.tokens);
    if (tokens == 0) {
      if (UseColumns(token.axes, copy.tokens & -kTokensPerThread, job)) {
        return job.tokens;
      }
      tokens = copy.tokens;
    }
  }
  UseRows(token.axes, tokens, job);
  return tokens;
}

}  // namespace kvferry::kernels::cuda
