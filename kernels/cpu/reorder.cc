#include "kernels/cpu/reorder.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/axes.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reorder.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

// Inlined, so that a constant `bytes` becomes one load and one store.
HWY_INLINE void MoveUnits(const uint8_t* from, uint8_t* to, int64_t bytes,
                          Axis down, Axis across, const uint8_t* next) {
  const ptrdiff_t lead = next - from;
  for (int64_t i = 0; i < down.extent; ++i) {
    const uint8_t* source = from + i * down.source;
    uint8_t* destination = to + i * down.destination;
#pragma GCC unroll 4
    for (int64_t j = 0; j < across.extent; ++j) {
      hwy::Prefetch(source + lead);
      memcpy(destination, source, bytes);
      source += across.source;
      destination += across.destination;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Transposes a square with one 128-bit block to a row. Each round interleaves
// the upper half of the rows with the lower half.
template <typename Unit>
HWY_INLINE void TransposeSquare(const uint8_t* from, int64_t from_stride,
                                uint8_t* to, int64_t to_stride,
                                ptrdiff_t lead) {
  constexpr int kSide = kBlockBytes / sizeof(Unit);
  const hn::Full128<Unit> d;
  hn::Vec<decltype(d)> rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    hwy::Prefetch(from + lead + i * from_stride);
    rows[i] = hn::BitCast(d, hn::LoadU(Block(), from + i * from_stride));
  }
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<decltype(d)> mixed[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(Block(), rows[i]), Block(), to + i * to_stride);
  }
}
#endif  // HWY_TARGET != HWY_SCALAR

template <typename Unit>
void ReorderUnits(const uint8_t* from, uint8_t* to, Axis down, Axis across,
                  const uint8_t* next) {
  constexpr int64_t kBytes = sizeof(Unit);
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kSide = kBlockBytes / kBytes;
  if (down.source == kBytes && across.destination == kBytes &&
      down.extent >= kSide && across.extent >= kSide) {
    // The last square of each axis may overlap the one before it.
    for (int64_t row = 0; row < down.extent; row += kSide) {
      const int64_t i = HWY_MIN(row, down.extent - kSide);
      for (int64_t column = 0; column < across.extent; column += kSide) {
        const int64_t j = HWY_MIN(column, across.extent - kSide);
        TransposeSquare<Unit>(from + i * kBytes + j * across.source,
                              across.source,
                              to + i * down.destination + j * kBytes,
                              down.destination, next - from);
      }
    }
    return;
  }
#endif
  MoveUnits(from, to, kBytes, down, across, next);
}

void ReorderAny(const uint8_t* from, uint8_t* to, int64_t unit_bytes,
                const Axis& down, const Axis& across, const uint8_t* next) {
  switch (unit_bytes) {
    case 1:
      return ReorderUnits<uint8_t>(from, to, down, across, next);
    case 2:
      return ReorderUnits<uint16_t>(from, to, down, across, next);
    case 4:
      return ReorderUnits<uint32_t>(from, to, down, across, next);
    case 8:
      return ReorderUnits<uint64_t>(from, to, down, across, next);
    case 16:
      return MoveUnits(from, to, 16, down, across, next);
    case 32:
      return MoveUnits(from, to, 32, down, across, next);
    default:
      return MoveUnits(from, to, unit_bytes, down, across, next);
  }
}

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvferry::kernels::cpu {

HWY_EXPORT(ReorderAny);

void Reorder(const std::byte* from, std::byte* to, int64_t unit_bytes,
             const Axis& down, const Axis& across, const std::byte* next) {
  HWY_DYNAMIC_DISPATCH(ReorderAny)
  (reinterpret_cast<const uint8_t*>(from), reinterpret_cast<uint8_t*>(to),
   unit_bytes, down, across, reinterpret_cast<const uint8_t*>(next));
}

}  // namespace kvferry::kernels::cpu
#endif  // HWY_ONCE
