// All that one thread of the kernel does. Threads share nothing and never wait
// for each other, so a CPU can run them one after another.
#ifndef KVFERRY_KERNELS_CUDA_THREAD_H_
#define KVFERRY_KERNELS_CUDA_THREAD_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cast.h"
#include "kernels/cuda/access.h"
#include "kernels/cuda/job.h"
#include "kernels/cuda/lines.h"
#include "kernels/host_device.h"
#include "kernels/layout.h"

namespace kvferry::kernels::cuda {

// Where one unit of each token is.
class Places {
 public:
  KVFERRY_HOST_DEVICE Places(const Side& side, const std::byte* buffer,
                             int64_t offset, Repertoire repertoire)
      : side_(side), buffer_(buffer) {
    if (repertoire == Repertoire::kMoves)
      side_.positions = 0;  // So that the compiler knows.
    side_.base += offset;
  }

  KVFERRY_HOST_DEVICE const Side& side() const { return side_; }

  KVFERRY_HOST_DEVICE std::byte* Of(uint32_t token) const {
    uint32_t page = side_.first + LookUp(side_.positions, token);
    const uint32_t slot = side_.page_size.Split(page);
    page = LookUp(side_.table, page);
    return side_.base + page * side_.page + slot * side_.slot;
  }

  // Line i of a patch: a unit of one token, or one element of all its tokens.
  KVFERRY_HOST_DEVICE std::byte* OfLine(uint32_t token, uint32_t step,
                                        int i) const {
    return Of(side_.column != 0 ? token : token + i * step) + i * side_.column;
  }

 private:
  KVFERRY_HOST_DEVICE uint32_t LookUp(uint32_t table, uint32_t index) const {
    return table == 0
               ? index
               : reinterpret_cast<const uint32_t*>(buffer_ + table)[index];
  }

  Side side_;
  const std::byte* buffer_;
};

// A thread's share of a task: one unit of `count` tokens, `step` apart.
struct Share {
  Places from;
  Places to;
  uint32_t token;
  uint32_t step;
  int count;
  Scale scale;
};

// Reads the page table for all lines first, so that no load waits for another.
template <int kBytes>
KVFERRY_HOST_DEVICE void LoadLines(const Share& share,
                                   Line<kBytes> (&lines)[kTokensPerThread]) {
  const std::byte* from[kTokensPerThread];
  KVFERRY_UNROLL
  for (int i = 0; i < kTokensPerThread; ++i) {
    from[i] =
        share.from.OfLine(share.token, share.step, i < share.count ? i : 0);
  }
  KVFERRY_UNROLL
  for (int i = 0; i < kTokensPerThread; ++i) {
    if (i < share.count) lines[i] = Load<kBytes>(from[i]);
  }
}

template <int kBytes>
KVFERRY_HOST_DEVICE void StoreLines(
    const Share& share, const Line<kBytes> (&lines)[kTokensPerThread]) {
  KVFERRY_UNROLL
  for (int i = 0; i < kTokensPerThread; ++i) {
    if (i >= share.count) break;
    Store(lines[i], share.to.OfLine(share.token, share.step, i));
  }
}

template <int kBytes>
KVFERRY_HOST_DEVICE void Move(const Share& share, bool zero) {
  Line<kBytes> lines[kTokensPerThread] = {};
  if (!zero) LoadLines(share, lines);
  StoreLines(share, lines);
}

// Returns false where a cast met an infinity or a NaN, and so stored nonsense.
template <int kIn, int kOut, bool kTransposes = true>
KVFERRY_HOST_DEVICE bool Patch(const Share& share, bool casts) {
  const Side& in = share.from.side();
  const Side& out = share.to.side();
  Elements<kIn> lines[kTokensPerThread] = {};
  LoadLines(share, lines);
  if (kTransposes && (in.column != 0) != (out.column != 0))
    Transpose<kIn>(lines);
  if constexpr (kIn == kOut) {
    if (!casts) {
      StoreLines(share, lines);
      return true;
    }
  }
  // Unrolled, this loop would make the kernel several times as large. The lines
  // move up instead, since registers cannot be indexed.
  bool finite = true;
  KVFERRY_NO_UNROLL
  for (int i = 0; i < share.count; ++i) {
    Elements<kOut> cast;
    finite &=
        CastLine<kIn, kOut>(in.type, out.type, share.scale, lines[0], cast);
    Store(cast, share.to.OfLine(share.token, share.step, i));
    KVFERRY_UNROLL
    for (int j = 1; j < kTokensPerThread; ++j) lines[j - 1] = lines[j];
  }
  return finite;
}

// Casts units of `elements` one element at a time, at any alignment.
KVFERRY_HOST_DEVICE void CastElements(const Share& share, int elements) {
  const Side& in = share.from.side();
  const Side& out = share.to.side();
  KVFERRY_NO_UNROLL
  for (int i = 0; i < share.count * elements; ++i) {
    const uint32_t token = share.token + i / elements * share.step;
    const int d = i % elements;
    const std::byte* const from =
        share.from.Of(token) + d * (in.column ? in.column : in.element_bytes);
    std::byte* const to =
        share.to.Of(token) + d * (out.column ? out.column : out.element_bytes);
    uint32_t code = 0;
    KVFERRY_NO_UNROLL
    for (int b = 0; b < in.element_bytes; ++b) {
      code |= Load<1>(from + b).words[0] << 8 * b;
    }
    code = CastElement(in.type, out.type, code, share.scale);
    KVFERRY_NO_UNROLL
    for (int b = 0; b < out.element_bytes; ++b) {
      Store(Line<1>{{code >> 8 * b}}, to + b);
    }
  }
}

KVFERRY_HOST_DEVICE void MoveAnyWidth(const Share& share, int bytes,
                                      bool zero) {
  if (bytes == 16) return Move<16>(share, zero);
  if (bytes == 8) return Move<8>(share, zero);
  if (bytes == 4) return Move<4>(share, zero);
  if (bytes == 2) return Move<2>(share, zero);
  Move<1>(share, zero);
}

template <int kIn>
KVFERRY_HOST_DEVICE bool PatchToAnyWidth(const Share& share, bool casts) {
  const int bytes = share.to.side().element_bytes;
  if (bytes == 1) return Patch<kIn, 1>(share, casts);
  if (bytes == 2) return Patch<kIn, 2>(share, casts);
  return Patch<kIn, 4>(share, casts);
}

KVFERRY_HOST_DEVICE bool PatchAnyWidth(const Share& share, bool casts) {
  const int bytes = share.from.side().element_bytes;
  if (bytes == 1) return PatchToAnyWidth<1>(share, casts);
  if (bytes == 2) return PatchToAnyWidth<2>(share, casts);
  return PatchToAnyWidth<4>(share, casts);
}

KVFERRY_HOST_DEVICE bool PatchNarrow(const Share& share, bool casts) {
  const bool to_bytes = share.to.side().element_bytes == 1;
  if (share.from.side().element_bytes == 1)
    return to_bytes ? Patch<1, 1, false>(share, casts)
                    : Patch<1, 2, false>(share, casts);
  return to_bytes ? Patch<2, 1, false>(share, casts)
                  : Patch<2, 2, false>(share, casts);
}

// `task` counts from the start of the job, and `lane` within the warp.
template <Repertoire kRepertoire>
KVFERRY_HOST_DEVICE void RunTask(const std::byte* buffer, const Job& job,
                                 uint32_t task, uint32_t lane) {
  const uint32_t token_lanes = kWarpThreads >> job.unit_shift;
  const uint32_t token_lane = lane >> job.unit_shift;
  const uint32_t unit_lane = lane & ((1U << job.unit_shift) - 1);
  uint32_t unit = (job.unit_tiles.Split(task) << job.unit_shift) + unit_lane;
  // A column's tokens are neighbours. Otherwise those of neighbouring lanes
  // are.
  const bool columns = (job.source.column | job.destination.column) != 0;
  const uint32_t step = columns ? 1 : token_lanes;
  const uint32_t token = task * token_lanes * kTokensPerThread +
                         token_lane * (columns ? kTokensPerThread : 1);
  if (unit >= job.units || token >= job.tokens) return;
  const uint32_t left = ((job.tokens - token - 1) >>
                         (columns ? 0 : kWarpShift - job.unit_shift)) +
                        1;

  int64_t from = 0;
  int64_t to = 0;
  uint32_t scale = 0;
  KVFERRY_NO_UNROLL
  for (uint32_t i = 0; i < job.axis_count; ++i) {
    const UnitAxis& axis = job.axes[i];
    const uint32_t index = axis.extent.Split(unit);
    from += index * axis.source;
    to += index * axis.destination;
    scale += index * axis.scale;
  }
  const bool zero = job.source.base == nullptr;
  const Share share{
      Places(job.source, buffer, zero ? 0 : from, kRepertoire),
      Places(job.destination, buffer, to, kRepertoire),
      token,
      step,
      left < kTokensPerThread ? static_cast<int>(left) : kTokensPerThread,
      job.scales == 0
          ? Scale{}
          : reinterpret_cast<const Scale*>(buffer + job.scales)[scale]};
  if (kRepertoire == Repertoire::kMoves || job.method == Method::kMove) {
    MoveAnyWidth(share, job.unit_bytes, zero);
  } else if (job.method == Method::kElement ||
             !(kRepertoire == Repertoire::kCasts
                   ? PatchNarrow(share, job.casts)
                   : PatchAnyWidth(share, job.casts))) {
    CastElements(share, job.method == Method::kElement ? 1 : kLineElements);
  }
}

// Warps take the tasks in turn, so a grid of any size covers them all.
template <Repertoire kRepertoire>
KVFERRY_HOST_DEVICE void RunThread(const std::byte* buffer, Launch launch,
                                   uint32_t thread, uint32_t threads) {
  const Job* const jobs = reinterpret_cast<const Job*>(buffer);
  uint32_t job = 0;
  for (uint32_t task = thread / kWarpThreads; task < launch.tasks;
       task += threads / kWarpThreads) {
    // Gallops and then bisects, since the job is mostly this one or the next.
    uint32_t leap = 1;
    while (jobs[job].end_task <= task) {
      if (job + leap < launch.jobs && jobs[job + leap - 1].end_task <= task) {
        job += leap;
        leap *= 2;
      } else {
        leap /= 2;
      }
    }
    RunTask<kRepertoire>(buffer, jobs[job],
                         task - (jobs[job].end_task - jobs[job].tasks),
                         thread % kWarpThreads);
  }
}

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_THREAD_H_
