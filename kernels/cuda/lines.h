// Casts and transposes lines of kLineElements in a thread's registers.
#ifndef KVFERRY_KERNELS_CUDA_LINES_H_
#define KVFERRY_KERNELS_CUDA_LINES_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cmath>
#include <cstdint>

#include "kernels/cast.h"
#include "kernels/cuda/access.h"
#include "kernels/cuda/job.h"
#include "kernels/format.h"
#include "kernels/host_device.h"
#include "kernels/layout.h"

namespace kvferry::kernels::cuda {

// A line of elements of kWidth bytes.
template <int kWidth>
using Elements = Line<kLineElements * kWidth>;

// Field `index` of a line that is cut into fields of kWidth bytes.
template <int kWidth, int kBytes>
KVFERRY_HOST_DEVICE uint32_t Field(const Line<kBytes>& line, int index) {
  return line.words[index * kWidth / 4] >> (index * kWidth % 4 * 8) &
         (0xffffffffU >> (32 - 8 * kWidth));
}

// Sets a field that is zero.
template <int kWidth, int kBytes>
KVFERRY_HOST_DEVICE void SetField(Line<kBytes>& line, int index,
                                  uint32_t value) {
  line.words[index * kWidth / 4] |= value << (index * kWidth % 4 * 8);
}

template <int kWidth>
KVFERRY_HOST_DEVICE void Transpose(Elements<kWidth> (&lines)[kLineElements]) {
  Elements<kWidth> turned[kLineElements] = {};
  KVFERRY_UNROLL
  for (int i = 0; i < kLineElements; ++i) {
    KVFERRY_UNROLL
    for (int j = 0; j < kLineElements; ++j) {
      SetField<kWidth>(turned[i], j, Field<kWidth>(lines[j], i));
    }
  }
  KVFERRY_UNROLL
  for (int i = 0; i < kLineElements; ++i) lines[i] = turned[i];
}

// GPUs before sm_89 have no instructions for fp8. The emulation takes the path
// of the later ones, through the CUDA Toolkit's own model of them.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 890
inline constexpr bool kNativeFp8 = false;
#else
inline constexpr bool kNativeFp8 = true;
#endif

template <Type kType>
inline constexpr bool kIsFp8 =
    kType == Type::kFloat8E4m3 || kType == Type::kFloat8E5m2;
template <Type kType>
inline constexpr __nv_fp8_interpretation_t kFp8Kind =
    kType == Type::kFloat8E4m3 ? __NV_E4M3 : __NV_E5M2;

// Elements i and i + 1, where i is even. The bits of a NaN are not kept.
template <Type kType, int kBytes>
KVFERRY_HOST_DEVICE float2 DecodePair(const Line<kBytes>& line, int i) {
  constexpr int kWidth = FormatOf(kType).bytes;
  if constexpr (kType == Type::kFloat16) {
    __half2_raw raw;
    raw.x = Field<2>(line, i);
    raw.y = Field<2>(line, i + 1);
    return __half22float2(raw);
  } else if constexpr (kIsFp8<kType> && kNativeFp8) {
    return __half22float2(
        __nv_cvt_fp8x2_to_halfraw2(Field<2>(line, i / 2), kFp8Kind<kType>));
  } else {
    return {FloatOf(Decode(kType, Field<kWidth>(line, i))),
            FloatOf(Decode(kType, Field<kWidth>(line, i + 1)))};
  }
}

// The values were finite before they were scaled, so an infinity saturates.
template <Type kType, int kBytes>
KVFERRY_HOST_DEVICE void EncodePair(float2 pair, Line<kBytes>& line, int i) {
  constexpr int kWidth = FormatOf(kType).bytes;
  if constexpr (kIsFp8<kType> && kNativeFp8) {
    SetField<2>(
        line, i / 2,
        __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, kFp8Kind<kType>));
  } else if constexpr (kWidth == 2) {
    const float largest = FloatOf(Widening(FormatOf(kType)).largest);
    const float x = fminf(fmaxf(pair.x, -largest), largest);
    const float y = fminf(fmaxf(pair.y, -largest), largest);
    if constexpr (kType == Type::kFloat16) {
      const __half2_raw raw = __floats2half2_rn(x, y);
      line.words[i / 2] = raw.x | uint32_t{raw.y} << 16;
    } else {
      const __nv_bfloat162_raw raw = __floats2bfloat162_rn(x, y);
      line.words[i / 2] = raw.x | uint32_t{raw.y} << 16;
    }
  } else {
    SetField<kWidth>(line, i,
                     Encode(kType, BitsOf(pair.x) & kFloatSign, fabsf(pair.x)));
    SetField<kWidth>(line, i + 1,
                     Encode(kType, BitsOf(pair.y) & kFloatSign, fabsf(pair.y)));
  }
}

using Pairs = float2[kLineElements / 2];

template <Type kType, int kBytes>
KVFERRY_HOST_DEVICE void DecodeLine(const Line<kBytes>& line, Pairs& pairs) {
  KVFERRY_UNROLL
  for (int i = 0; i < kLineElements; i += 2) {
    pairs[i / 2] = DecodePair<kType>(line, i);
  }
}

template <Type kType, int kBytes>
KVFERRY_HOST_DEVICE void EncodeLine(const Pairs& pairs, Line<kBytes>& line) {
  line = {};
  KVFERRY_UNROLL
  for (int i = 0; i < kLineElements; i += 2) {
    EncodePair<kType>(pairs[i / 2], line, i);
  }
}

// Casts between types of kIn and kOut bytes. Returns false, and leaves `out`
// unspecified, where the line holds an infinity or a NaN.
template <int kIn, int kOut>
KVFERRY_HOST_DEVICE bool CastLine(Type from, Type to, const Scale& scale,
                                  const Elements<kIn>& in,
                                  Elements<kOut>& out) {
  Pairs pairs;
  if constexpr (kIn == 4) {
    DecodeLine<Type::kFloat32>(in, pairs);
  } else if constexpr (kIn == 2) {
    from == Type::kFloat16 ? DecodeLine<Type::kFloat16>(in, pairs)
                           : DecodeLine<Type::kBfloat16>(in, pairs);
  } else if (from == Type::kInt8) {
    DecodeLine<Type::kInt8>(in, pairs);
  } else {
    from == Type::kFloat8E4m3 ? DecodeLine<Type::kFloat8E4m3>(in, pairs)
                              : DecodeLine<Type::kFloat8E5m2>(in, pairs);
  }
  float zero_if_finite = 0;
  KVFERRY_UNROLL
  for (float2& pair : pairs) {
    zero_if_finite = fmaf(pair.x, 0, fmaf(pair.y, 0, zero_if_finite));
    pair = {Product(pair.x, scale.multiply), Product(pair.y, scale.multiply)};
  }
  if (scale.divide != 1) {
    KVFERRY_UNROLL
    for (float2& pair : pairs) {
      pair = {pair.x / scale.divide, pair.y / scale.divide};
    }
  }
  if constexpr (kOut == 4) {
    EncodeLine<Type::kFloat32>(pairs, out);
  } else if constexpr (kOut == 2) {
    to == Type::kFloat16 ? EncodeLine<Type::kFloat16>(pairs, out)
                         : EncodeLine<Type::kBfloat16>(pairs, out);
  } else if (to == Type::kInt8) {
    EncodeLine<Type::kInt8>(pairs, out);
  } else {
    to == Type::kFloat8E4m3 ? EncodeLine<Type::kFloat8E4m3>(pairs, out)
                            : EncodeLine<Type::kFloat8E5m2>(pairs, out);
  }
  return zero_if_finite == 0;
}

}  // namespace kvferry::kernels::cuda

#endif  // KVFERRY_KERNELS_CUDA_LINES_H_
