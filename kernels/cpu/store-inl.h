// Writes one row of bytes, through the cache or past it. Compiled once for each
// Highway target.
#if defined(KVFERRY_KERNELS_CPU_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KVFERRY_KERNELS_CPU_STORE_INL_H_
#undef KVFERRY_KERNELS_CPU_STORE_INL_H_
#else
#define KVFERRY_KERNELS_CPU_STORE_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "kernels/cpu/nest.h"

HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE const uint8_t* Raw(const std::byte* p) {
  return reinterpret_cast<const uint8_t*>(p);
}
HWY_INLINE uint8_t* Raw(std::byte* p) { return reinterpret_cast<uint8_t*>(p); }

HWY_INLINE int64_t Misalignment(const void* p, int64_t alignment) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(p)) & (alignment - 1);
}

#if HWY_TARGET == HWY_SCALAR

HWY_INLINE void MoveRow(const uint8_t* from, uint8_t* to, int64_t bytes,
                        const uint8_t* /*next*/, bool /*stream*/) {
  memcpy(to, from, bytes);
}

#else

using Bytes = hn::ScalableTag<uint8_t>;
using Block = hn::Full128<uint8_t>;
inline constexpr int64_t kVectorBytes = hn::MaxLanes(Bytes());
inline constexpr int64_t kBlockBytes = 16;

// Streams a vector to an address that is aligned only to a block.
template <typename D>
HWY_INLINE void StreamBlocks(hn::Vec<D> v, D d, uint8_t* to) {
  if constexpr (hn::MaxLanes(d) == kBlockBytes) {
    hn::Stream(v, d, to);
  } else {
    const hn::Half<D> half;
    StreamBlocks(hn::LowerHalf(half, v), half, to);
    StreamBlocks(hn::UpperHalf(half, v), half, to + hn::MaxLanes(half));
  }
}

template <bool kStream>
HWY_INLINE void MoveLine(const uint8_t* from, uint8_t* to) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < kLineBytes; i += kVectorBytes) {
    const auto v = hn::LoadU(Bytes(), from + i);
    if constexpr (kStream) {
      hn::Stream(v, Bytes(), to + i);
    } else {
      hn::StoreU(v, Bytes(), to + i);
    }
  }
}

// Writes less than a line. Streamed blocks combine with those of the next row,
// where an ordinary store would first have to read the line from memory.
HWY_INLINE void StreamEdge(const uint8_t* from, uint8_t* to, int64_t bytes) {
  if (Misalignment(to, kBlockBytes) != 0 || bytes % kBlockBytes != 0) {
    memcpy(to, from, bytes);
    return;
  }
  for (int64_t i = 0; i < bytes; i += kBlockBytes) {
    hn::Stream(hn::LoadU(Block(), from + i), Block(), to + i);
  }
}

// Copies a row, and prefetches as many bytes at `next`.
HWY_INLINE void MoveRow(const uint8_t* from, uint8_t* to, int64_t bytes,
                        const uint8_t* next, bool stream) {
  if (bytes < kLineBytes) {
    hwy::Prefetch(next);
    memcpy(to, from, bytes);
    return;
  }
  int64_t i = 0;
  if (stream) {
    i = -Misalignment(to, kLineBytes) & (kLineBytes - 1);
    if (i != 0) {
      hwy::Prefetch(next);
      StreamEdge(from, to, i);
    }
    for (; i + kLineBytes <= bytes; i += kLineBytes) {
      hwy::Prefetch(next + i);
      MoveLine<true>(from + i, to + i);
    }
    if (i != bytes) StreamEdge(from + i, to + i, bytes - i);
  } else {
    for (; i + kLineBytes <= bytes; i += kLineBytes) {
      hwy::Prefetch(next + i);
      MoveLine<false>(from + i, to + i);
    }
    if (i != bytes) {
      MoveLine<false>(from + bytes - kLineBytes, to + bytes - kLineBytes);
    }
  }
  hwy::Prefetch(next + bytes - 1);
}

#endif  // HWY_TARGET == HWY_SCALAR

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KVFERRY_KERNELS_CPU_STORE_INL_H_
