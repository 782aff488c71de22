// The cast from fp8 to the 16-bit types, in 16-bit lanes. Compiled once for
// each Highway target.
#if defined(KVFERRY_KERNELS_CPU_WIDENING_CAST_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef KVFERRY_KERNELS_CPU_WIDENING_CAST_INL_H_
#undef KVFERRY_KERNELS_CPU_WIDENING_CAST_INL_H_
#else
#define KVFERRY_KERNELS_CPU_WIDENING_CAST_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cast.h"
#include "kernels/cpu/float_cast-inl.h"
#include "kernels/cpu/half_lanes-inl.h"
#include "kernels/format.h"
#include "kernels/layout.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

// A table holds the results for the subnormals and for the
// first binade, and the later binades differ from that only in the exponent.
template <Type kFrom, Type kTo>
class WideningCast {
 public:
  // Whether normal values stay normal and unsaturated at every step.
  static bool Fits(const Scale& scale) {
    constexpr Widening kFromRange(kIn);
    constexpr Widening kToRange(FormatOf(kTo));
    const auto scaled = [&](uint32_t bits) {
      return BitsOf(FloatOf(bits) * scale.multiply / scale.divide);
    };
    return scale.multiply > 0x1p-100F &&
           scaled(kFromRange.smallest_normal) >= kToRange.smallest_normal &&
           scaled(kFromRange.largest) <= kToRange.largest;
  }

  HWY_INLINE explicit WideningCast(const Scale& scale) {
    static constexpr uint8_t kCodes[kLineBytes] = {
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    alignas(kLineBytes) uint8_t table[kLineBytes];
    const FloatCast<kFrom, kTo> cast(scale);
    for (int i = 0; i < 32; i += kVectorBytes) {
      hn::Store(cast(kCodes + i / 2), Bytes(), table + i);
    }
    const auto first = hn::Load(Block(), table);
    const auto second = hn::Load(Block(), table + 16);
    hn::Store(hn::ConcatEven(Block(), second, first), Block(), table);
    hn::Store(hn::ConcatOdd(Block(), second, first), Block(), table + 16);
    low_ = hn::LoadDup128(Bytes(), table);
    high_ = hn::LoadDup128(Bytes(), table + 16);
  }

  HWY_INLINE ByteVector operator()(const uint8_t* from) const {
    constexpr uint32_t kBinade = 1U << kIn.mantissa_bits;
    constexpr int kShift = FormatOf(kTo).mantissa_bits - kIn.mantissa_bits;
    const HalfVector in = hn::PromoteTo(
        Halves(), hn::LoadU(hn::Rebind<int8_t, Halves>(),
                            reinterpret_cast<const int8_t*>(from)));
    const HalfVector magnitude = hn::And(in, Half(0x7f));
    const HalfVector index =
        hn::Min(magnitude, hn::OrAnd(Half(kBinade), in, Half(kBinade - 1)));
    const HalfVector entry =
        hn::Or(LookUp(low_, index), hn::ShiftLeft<8>(LookUp(high_, index)));
    const HalfVector code =
        hn::Add(entry, hn::ShiftLeft<kShift>(hn::Sub(magnitude, index)));
    return hn::BitCast(
        Bytes(),
        hn::OrAnd(KeepSpecials<kFrom, kTo>(magnitude, code), in, Half(0x8000)));
  }

 private:
  static constexpr Format kIn = FormatOf(kFrom);

  ByteVector low_;  // The low and the high bytes of the table's entries.
  ByteVector high_;
};

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // HWY_TARGET != HWY_SCALAR

#endif  // KVFERRY_KERNELS_CPU_WIDENING_CAST_INL_H_
