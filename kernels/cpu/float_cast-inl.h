// The cast of kernels/cast.h in float32 lanes, for every pair of types.
// Compiled once for each Highway target.
#if defined(KVFERRY_KERNELS_CPU_FLOAT_CAST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KVFERRY_KERNELS_CPU_FLOAT_CAST_INL_H_
#undef KVFERRY_KERNELS_CPU_FLOAT_CAST_INL_H_
#else
#define KVFERRY_KERNELS_CPU_FLOAT_CAST_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"
#include "kernels/cast.h"
#include "kernels/cpu/store-inl.h"
#include "kernels/format.h"
#include "kernels/layout.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<int32_t>;
using Halves = hn::ScalableTag<int16_t>;
using FloatVector = hn::Vec<Floats>;
using WordVector = hn::Vec<Words>;
using HalfVector = hn::Vec<Halves>;
using ByteVector = hn::Vec<Bytes>;

HWY_INLINE WordVector Word(uint32_t bits) {
  return hn::Set(Words(), static_cast<int32_t>(bits));
}
HWY_INLINE FloatVector AsFloats(WordVector v) {
  return hn::BitCast(Floats(), v);
}
HWY_INLINE WordVector AsWords(FloatVector v) { return hn::BitCast(Words(), v); }

// The low halves of the lanes of `first`, then those of `second`.
template <typename Narrow, typename Vector>
HWY_INLINE auto Pack(Vector first, Vector second) {
  const hn::ScalableTag<Narrow> d;
  return hn::ConcatEven(d, hn::BitCast(d, second), hn::BitCast(d, first));
}

// Loads one element into each lane, extending its sign.
template <int kBytes>
HWY_INLINE WordVector LoadCodes(const uint8_t* from) {
  const hn::Rebind<hwy::SignedFromSize<kBytes>, Words> narrow;
  const auto codes = hn::BitCast(
      narrow, hn::LoadU(hn::Repartition<uint8_t, decltype(narrow)>(), from));
  if constexpr (kBytes == 4) {
    return codes;
  } else {
    return hn::PromoteTo(Words(), codes);
  }
}

// The float32 bits of each element's magnitude.
template <Type kType>
HWY_INLINE WordVector DecodeMagnitude(WordVector codes) {
  if constexpr (kType == Type::kInt8) {
    return AsWords(hn::ConvertTo(Floats(), hn::Abs(codes)));
  } else {
    constexpr Format kFormat = FormatOf(kType);
    constexpr Widening kWide(kFormat);
    const WordVector magnitude = hn::And(codes, Word(kFormat.sign() - 1));
    WordVector bits = hn::ShiftLeft<kWide.shift>(magnitude);
    if constexpr (kWide.rebias != 0) {
      const WordVector unit = Word(kWide.subnormal_unit);
      const FloatVector small =
          hn::Sub(AsFloats(hn::Or(unit, magnitude)), AsFloats(unit));
      bits =
          hn::IfThenElse(hn::Lt(magnitude, Word(1U << kFormat.mantissa_bits)),
                         AsWords(small), hn::Add(bits, Word(kWide.rebias)));
      bits = hn::IfThenElse(hn::Gt(magnitude, Word(kFormat.largest)),
                            hn::Or(bits, Word(kFloatInfinity)), bits);
    }
    return bits;
  }
}

// The elements, in the low bits of each lane, that have the sign of `sign`,
// and whose magnitude was `original` before it was scaled.
template <Type kType>
HWY_INLINE WordVector EncodeLanes(WordVector sign, WordVector original,
                                  FloatVector scaled) {
  const auto is_nan = hn::Gt(original, Word(kFloatInfinity));
  const WordVector negative = hn::ShiftRight<31>(sign);
  if constexpr (kType == Type::kInt8) {
    const WordVector rounded =
        hn::NearestInt(hn::Min(scaled, hn::Set(Floats(), 128.0F)));
    const WordVector value = hn::Sub(hn::Xor(rounded, negative), negative);
    return hn::IfThenZeroElse(is_nan, hn::Min(value, Word(127)));
  } else {
    constexpr Format kFormat = FormatOf(kType);
    constexpr Widening kWide(kFormat);
    const WordVector bits = hn::Min(AsWords(scaled), Word(kWide.largest));
    WordVector code = bits;
    if constexpr (kWide.shift != 0) {
      const WordVector odd =
          hn::And(hn::ShiftRight<kWide.shift>(bits), Word(1));
      const WordVector bias = Word((1U << kWide.shift) / 2 - 1 - kWide.rebias);
      code = hn::ShiftRight<kWide.shift>(hn::Add(hn::Add(bits, bias), odd));
    }
    if constexpr (kWide.rebias != 0) {
      const WordVector unit = Word(kWide.subnormal_unit);
      const WordVector small = AsWords(hn::Add(scaled, AsFloats(unit)));
      code = hn::IfThenElse(hn::Lt(bits, Word(kWide.smallest_normal)), small,
                            code);
    }
    code = hn::IfThenElse(hn::Gt(original, Word(kFloatInfinity - 1)),
                          Word(kFormat.infinity), code);
    if constexpr (kFormat.nan != kFormat.infinity) {
      code = hn::IfThenElse(is_nan, Word(kFormat.nan), code);
    }
    return hn::OrAnd(code, negative, Word(kFormat.sign()));
  }
}

// Applies a Scale, and skips a factor of 1. It compares bits, since the
// compiler repeats a comparison of floats for every vector.
class Scaler {
 public:
  HWY_INLINE explicit Scaler(const Scale& scale)
      : multiply_(hn::Set(Floats(), scale.multiply)),
        divide_(hn::Set(Floats(), scale.divide)),
        multiplies_(BitsOf(scale.multiply) != BitsOf(1)),
        divides_(BitsOf(scale.divide) != BitsOf(1)) {}

  HWY_INLINE FloatVector operator()(FloatVector value) const {
    if (multiplies_) value = hn::Mul(value, multiply_);
    if (divides_) value = hn::Div(value, divide_);
    return value;
  }

 private:
  FloatVector multiply_;
  FloatVector divide_;
  bool multiplies_;
  bool divides_;
};

// Makes one vector of the destination at a time.
template <Type kFrom, Type kTo>
class FloatCast {
 public:
  HWY_INLINE explicit FloatCast(const Scale& scale) : scaler_(scale) {}

  HWY_INLINE ByteVector operator()(const uint8_t* from) const {
    if constexpr (FormatOf(kTo).bytes == 4) {
      return hn::BitCast(Bytes(), Lanes(from));
    } else if constexpr (FormatOf(kTo).bytes == 2) {
      return hn::BitCast(Bytes(), Pair(from));
    } else {
      return Pack<uint8_t>(Pair(from), Pair(from + 2 * kStep));
    }
  }

 private:
  static constexpr int kFromBytes = FormatOf(kFrom).bytes;
  static constexpr int64_t kStep = hn::MaxLanes(Words()) * kFromBytes;

  HWY_INLINE WordVector Lanes(const uint8_t* from) const {
    const WordVector codes = LoadCodes<kFromBytes>(from);
    const WordVector magnitude = DecodeMagnitude<kFrom>(codes);
    return EncodeLanes<kTo>(codes, magnitude, scaler_(AsFloats(magnitude)));
  }

  HWY_INLINE HalfVector Pair(const uint8_t* from) const {
    return Pack<int16_t>(Lanes(from), Lanes(from + kStep));
  }

  Scaler scaler_;
};

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // HWY_TARGET != HWY_SCALAR

#endif  // KVFERRY_KERNELS_CPU_FLOAT_CAST_INL_H_
