// What the casts in 16-bit lanes share. They give the same bits as FloatCast,
// with far fewer instructions. Compiled once for each Highway target.
#if defined(KVFERRY_KERNELS_CPU_HALF_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KVFERRY_KERNELS_CPU_HALF_LANES_INL_H_
#undef KVFERRY_KERNELS_CPU_HALF_LANES_INL_H_
#else
#define KVFERRY_KERNELS_CPU_HALF_LANES_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cpu/float_cast-inl.h"
#include "kernels/format.h"
#include "kernels/layout.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

HWY_INLINE HalfVector Half(uint32_t bits) {
  return hn::Set(Halves(), static_cast<int16_t>(bits));
}

// Looks up indices below 16 in a table whose first byte is zero.
HWY_INLINE HalfVector LookUp(ByteVector table, HalfVector indices) {
  return hn::BitCast(
      Halves(), hn::TableLookupBytes(table, hn::BitCast(Bytes(), indices)));
}

// Where `magnitude`, of type kFrom, is an infinity or a NaN, replaces `code`.
template <Type kFrom, Type kTo>
HWY_INLINE HalfVector KeepSpecials(HalfVector magnitude, HalfVector code) {
  constexpr Format kIn = FormatOf(kFrom);
  constexpr Format kOut = FormatOf(kTo);
  code = hn::IfThenElse(hn::Gt(magnitude, Half(kIn.largest)), Half(kOut.nan),
                        code);
  if constexpr (kIn.infinity != kIn.nan && kOut.infinity != kOut.nan) {
    code = hn::IfThenElse(hn::Eq(magnitude, Half(kIn.infinity)),
                          Half(kOut.infinity), code);
  }
  return code;
}

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // HWY_TARGET != HWY_SCALAR

#endif  // KVFERRY_KERNELS_CPU_HALF_LANES_INL_H_
