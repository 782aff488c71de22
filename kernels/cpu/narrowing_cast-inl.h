// The cast from the 16-bit types to fp8, in 16-bit lanes. Compiled once for
// each Highway target.
#if defined(KVFERRY_KERNELS_CPU_NARROWING_CAST_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef KVFERRY_KERNELS_CPU_NARROWING_CAST_INL_H_
#undef KVFERRY_KERNELS_CPU_NARROWING_CAST_INL_H_
#else
#define KVFERRY_KERNELS_CPU_NARROWING_CAST_INL_H_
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

// A NarrowingCast rounds from a middle form: an exponent of any bias over the 7
// mantissa bits of bfloat16, the last of them set wherever bits were lost. That
// makes the second rounding right. The classes below scale into this form.

// For a power of two, which only changes the bias.
template <Type kFrom, Type kTo>
class ScaleByExponent {
 public:
  static bool Fits(const Scale& scale) {
    const int bias = ScaleByExponent(scale).bias();
    return scale.divide == 1 && (BitsOf(scale.multiply) << 9) == 0 &&
           bias >= FormatOf(kTo).bias + (kFrom == Type::kBfloat16 ? 8 : 0) &&
           bias < 228;
  }

  HWY_INLINE explicit ScaleByExponent(const Scale& scale)
      : bias_(FormatOf(kFrom).bias + 127 -
              static_cast<int>(BitsOf(scale.multiply) >> 23)) {}

  int bias() const { return bias_; }

  HWY_INLINE HalfVector operator()(HalfVector magnitude) const {
    if constexpr (kFrom == Type::kBfloat16) return magnitude;
    const HalfVector lost = hn::Add(hn::And(magnitude, Half(7)), Half(7));
    return hn::ShiftRight<3>(hn::Or(magnitude, lost));
  }

 private:
  int bias_;
};

// For any scale.
template <Type kFrom>
class ScaleInFloat {
 public:
  HWY_INLINE explicit ScaleInFloat(const Scale& scale) : scaler_(scale) {}

  int bias() const { return 127; }

  HWY_INLINE HalfVector operator()(HalfVector magnitude) const {
    if constexpr (kFrom == Type::kBfloat16) {
      const WordVector pairs = hn::BitCast(Words(), magnitude);
      const WordVector even = Sticky(AsFloats(hn::ShiftLeft<16>(pairs)));
      const WordVector odd = Sticky(AsFloats(hn::And(pairs, Word(0xffff0000))));
      return hn::BitCast(
          Halves(), hn::OrAnd(hn::ShiftRight<16>(even), odd, Word(0xffff0000)));
    } else {
      const hn::Half<Halves> half;
      const hn::Rebind<hwy::float16_t, Floats> f16;
      const auto low = hn::BitCast(f16, hn::LowerHalf(half, magnitude));
      const auto high = hn::BitCast(f16, hn::UpperHalf(half, magnitude));
      return hn::ConcatOdd(
          Halves(),
          hn::BitCast(Halves(), Sticky(hn::PromoteTo(Floats(), high))),
          hn::BitCast(Halves(), Sticky(hn::PromoteTo(Floats(), low))));
    }
  }

 private:
  // Scales, and sets bit 16 where any bit below it is set.
  HWY_INLINE WordVector Sticky(FloatVector value) const {
    const WordVector bits = AsWords(scaler_(value));
    return hn::Or(bits, hn::Add(hn::And(bits, Word(0xffff)), Word(0xffff)));
  }

  Scaler scaler_;
};

#if HWY_TARGET == HWY_AVX3
// For bfloat16. Scaling does the same to every binade, and AVX-512 can hold
// what it adds to each of the 128 mantissas in four registers.
class ScaleByTable {
 public:
  // Whether float32 overflows or underflows only where fp8 does so too.
  static bool Fits(const Scale& scale) {
    const auto moderate = [](float f) { return f > 0x1p-40F && f < 0x1p40F; };
    return moderate(scale.multiply) && moderate(scale.divide);
  }

  HWY_INLINE explicit ScaleByTable(const Scale& scale) {
    const ScaleInFloat<Type::kBfloat16> exact(scale);
    const uint32_t exponent = BitsOf(scale.multiply / scale.divide) >> 23;
    bias_ = 254 - static_cast<int>(exponent);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const HalfVector mantissas = hn::Iota(Halves(), 32 * i);
      steps_[i] = hn::Sub(exact(hn::Add(mantissas, Half(127 << 7))),
                          hn::Add(mantissas, Half(exponent << 7)));
    }
  }

  int bias() const { return bias_; }

  HWY_INLINE HalfVector operator()(HalfVector magnitude) const {
    // Highway 1.0 has no lookup of 16-bit lanes.
    const HalfVector low{
        _mm512_permutex2var_epi16(steps_[0].raw, magnitude.raw, steps_[1].raw)};
    const HalfVector high{
        _mm512_permutex2var_epi16(steps_[2].raw, magnitude.raw, steps_[3].raw)};
    return hn::SaturatedAdd(
        magnitude, hn::IfThenElse(hn::TestBit(magnitude, Half(64)), high, low));
  }

 private:
  HalfVector steps_[4];
  int bias_;
};
#endif  // HWY_TARGET == HWY_AVX3

template <Type kFrom, Type kTo, typename Scaling>
class NarrowingCast {
 public:
  static bool Fits(const Scale& scale) { return Scaling::Fits(scale); }

  HWY_INLINE explicit NarrowingCast(const Scale& scale)
      : scaling_(scale),
        first_normal_(Half(scaling_.bias() + 1 - kOut.bias)),
        last_zero_(hn::Sub(first_normal_, Half(7))) {}

  HWY_INLINE ByteVector operator()(const uint8_t* from) const {
    return Pack<uint8_t>(Lanes(from), Lanes(from + kVectorBytes));
  }

 private:
  static constexpr Format kOut = FormatOf(kTo);

  HWY_INLINE HalfVector Lanes(const uint8_t* from) const {
    const HalfVector in = hn::BitCast(Halves(), hn::LoadU(Bytes(), from));
    const HalfVector magnitude = hn::And(in, Half(0x7fff));
    const HalfVector code = Round(scaling_(magnitude));
    return hn::OrAnd(KeepSpecials<kFrom, kTo>(magnitude, code),
                     hn::ShiftRight<8>(in), Half(0x80));
  }

  // Each binade that is subnormal in fp8 needs another shift, which is done as
  // a multiplication by a power of two from a table.
  HWY_INLINE HalfVector Round(HalfVector value) const {
    alignas(16) static constexpr uint8_t kPowers[16] = {0, 1,  2,  4,
                                                        8, 16, 32, 64};
    HalfVector binade = hn::Min(hn::ShiftRight<7>(value), first_normal_);
    // The subnormals of bfloat16 all give zero, but not those of float16.
    if constexpr (kFrom == Type::kFloat16) binade = hn::Max(binade, Half(1));
    const HalfVector rebased =
        hn::Add(hn::Sub(value, hn::ShiftLeft<7>(binade)), Half(0x80));
    const HalfVector index = hn::Max(hn::Sub(binade, last_zero_), Half(0));
    const HalfVector factor = hn::ShiftLeft<2 + kOut.mantissa_bits>(
        LookUp(hn::LoadDup128(Bytes(), kPowers), index));
    // This rounds ties up, so those above an even code are taken back.
    const HalfVector up = hn::MulFixedPoint15(rebased, factor);
    const auto even_tie = hn::Eq(hn::Mul(rebased, factor), Half(0x4000));
    return hn::Min(hn::IfThenElse(even_tie, hn::Sub(up, Half(1)), up),
                   Half(kOut.largest));
  }

  Scaling scaling_;
  HalfVector first_normal_;  // The exponent field of the smallest normal fp8.
  HalfVector last_zero_;     // One that gives zero, as do all below it.
};

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // HWY_TARGET != HWY_SCALAR

#endif  // KVFERRY_KERNELS_CPU_NARROWING_CAST_INL_H_
