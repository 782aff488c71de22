#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/cast.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/targets.h"
#include "kernels/format.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cast_rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/float_cast-inl.h"
#include "kernels/cpu/narrowing_cast-inl.h"
#include "kernels/cpu/store-inl.h"
#include "kernels/cpu/widening_cast-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

void CastBatch(const Batch& batch, Type from, Type to) {
  const int from_bytes = FormatOf(from).bytes;
  const int to_bytes = FormatOf(to).bytes;
  for (int i = 0; i < batch.count; ++i) {
    const Piece& piece = batch.pieces[i];
    for (int64_t j = 0; j < piece.elements; ++j) {
      uint32_t code = 0;
      memcpy(&code, piece.source + j * from_bytes, from_bytes);
      code = CastElement(from, to, code, *piece.scale);
      memcpy(piece.destination + j * to_bytes, &code, to_bytes);
    }
  }
}

#else

// Casts pieces whose elements fill whole vectors of the destination. With
// kStreaming those are aligned to a block.
using WholeVectors = void (*)(const Batch& batch);

template <Type kFrom, Type kTo, typename Cast>
HWY_INLINE void CastRow(const Cast& cast, const Piece& piece,
                        const uint8_t* next, bool stream) {
  constexpr int64_t kStep =
      kVectorBytes / FormatOf(kTo).bytes * FormatOf(kFrom).bytes;
  const uint8_t* const from = Raw(piece.source);
  uint8_t* to = Raw(piece.destination);
  const bool aligned = Misalignment(to, kVectorBytes) == 0;
  const int64_t end = piece.elements * FormatOf(kFrom).bytes;
  for (int64_t i = 0; i < end; i += kStep, to += kVectorBytes) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < kStep; line += kLineBytes) {
      hwy::Prefetch(next + i + line);
    }
    const ByteVector v = cast(from + i);
    if (!stream) {
      hn::StoreU(v, Bytes(), to);
    } else if (aligned) {
      hn::Stream(v, Bytes(), to);
    } else {
      StreamBlocks(v, Bytes(), to);
    }
  }
}

// Casts pieces for as long as they have one scale. Returns the first one left.
template <Type kFrom, Type kTo, typename Cast>
HWY_INLINE const Piece* CastAtOneScale(Batch batch, const Piece* piece) {
  const Scale scale = *piece->scale;
  const Cast cast(scale);
  do {
    CastRow<kFrom, kTo>(cast, *piece, Raw(piece[batch.ahead].source),
                        batch.stores == Stores::kStreaming);
    ++piece;
  } while (piece != batch.pieces + batch.count && *piece->scale == scale);
  return piece;
}

constexpr bool IsFp8(Type type) {
  return type == Type::kFloat8E4m3 || type == Type::kFloat8E5m2;
}

// Uses the first cast that fits the scale. The last one fits any.
template <Type kFrom, Type kTo, typename Cast, typename... Others>
HWY_INLINE const Piece* CastWithFirstFit(const Batch& batch,
                                         const Piece* piece) {
  if constexpr (sizeof...(Others) > 0) {
    if (!Cast::Fits(*piece->scale)) {
      return CastWithFirstFit<kFrom, kTo, Others...>(batch, piece);
    }
  }
  return CastAtOneScale<kFrom, kTo, Cast>(batch, piece);
}

template <Type kFrom, Type kTo, typename... Scalings>
HWY_INLINE const Piece* Narrow(const Batch& batch, const Piece* piece) {
  return CastWithFirstFit<
      kFrom, kTo, NarrowingCast<kFrom, kTo, ScaleByExponent<kFrom, kTo> >,
      NarrowingCast<kFrom, kTo, Scalings>...,
      NarrowingCast<kFrom, kTo, ScaleInFloat<kFrom> > >(batch, piece);
}

template <Type kFrom, Type kTo>
void CastWholeVectors(const Batch& batch) {
  for (const Piece* piece = batch.pieces;
       piece != batch.pieces + batch.count;) {
    if constexpr (IsFp8(kFrom) && FormatOf(kTo).bytes == 2) {
      piece = CastWithFirstFit<kFrom, kTo, WideningCast<kFrom, kTo>,
                               FloatCast<kFrom, kTo> >(batch, piece);
#if HWY_TARGET == HWY_AVX3
    } else if constexpr (kFrom == Type::kBfloat16 && IsFp8(kTo)) {
      piece = Narrow<kFrom, kTo, ScaleByTable>(batch, piece);
#endif
    } else if constexpr (FormatOf(kFrom).bytes == 2 && IsFp8(kTo)) {
      piece = Narrow<kFrom, kTo>(batch, piece);
    } else {
      piece = CastAtOneScale<kFrom, kTo, FloatCast<kFrom, kTo> >(batch, piece);
    }
  }
}

constexpr int kTypes = static_cast<int>(Type::kInt8);

template <int... kPair>
WholeVectors KernelFor(Type from, Type to,
                       std::integer_sequence<int, kPair...> /*pairs*/) {
  static constexpr WholeVectors kKernels[] = {
      CastWholeVectors<static_cast<Type>(kPair / kTypes + 1),
                       static_cast<Type>(kPair % kTypes + 1)>...};
  return kKernels[(static_cast<int>(from) - 1) * kTypes + static_cast<int>(to) -
                  1];
}

// Casts a piece of any length and alignment, by way of buffers.
void CastRagged(WholeVectors kernel, int64_t from_bytes, int64_t to_bytes,
                Piece piece, const std::byte* next, bool stream) {
  constexpr int64_t kBufferBytes = 1024;
  alignas(kLineBytes) std::byte cast[kBufferBytes + kVectorBytes];
  alignas(kLineBytes) std::byte padded[kVectorBytes * sizeof(float)];
  const int64_t lanes = kVectorBytes / to_bytes;
  while (piece.elements > 0) {
    const int64_t count = std::min(piece.elements, kBufferBytes / to_bytes);
    const int64_t whole = count & -lanes;
    Piece parts[] = {{piece.source, cast, whole, piece.scale},
                     {padded, cast + whole * to_bytes, lanes, piece.scale},
                     {next},
                     {next + whole * from_bytes}};
    if (count != whole && whole != 0) {
      // The last vector overlaps the one before it.
      parts[1].source = piece.source + (count - lanes) * from_bytes;
      parts[1].destination = cast + (count - lanes) * to_bytes;
    } else if (count != whole) {
      memset(padded, 0, sizeof padded);
      memcpy(padded, piece.source, count * from_bytes);
    }
    kernel({.pieces = parts, .count = count == whole ? 1 : 2, .ahead = 2});
    MoveRow(Raw(cast), Raw(piece.destination), count * to_bytes, Raw(cast),
            stream);
    piece.source += count * from_bytes;
    next += count * from_bytes;
    piece.destination += count * to_bytes;
    piece.elements -= count;
  }
}

void CastBatch(const Batch& batch, Type from, Type to) {
  const WholeVectors kernel =
      KernelFor(from, to, std::make_integer_sequence<int, kTypes * kTypes>());
  const int64_t to_bytes = FormatOf(to).bytes;
  const bool stream = batch.stores == Stores::kStreaming;
  int64_t ragged = 0;
  for (int i = 0; i < batch.count; ++i) {
    const Piece& piece = batch.pieces[i];
    ragged |= piece.elements * to_bytes & (kVectorBytes - 1);
    if (stream) ragged |= Misalignment(piece.destination, kBlockBytes);
  }
  if (ragged == 0) return kernel(batch);
  for (int i = 0; i < batch.count; ++i) {
    CastRagged(kernel, FormatOf(from).bytes, to_bytes, batch.pieces[i],
               batch.pieces[i + batch.ahead].source, stream);
  }
}

#endif  // HWY_TARGET == HWY_SCALAR

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvferry::kernels::cpu {

HWY_EXPORT(CastBatch);

void CastRows(const Batch& batch, Type from, Type to) {
  HWY_DYNAMIC_DISPATCH(CastBatch)(batch, from, to);
}

}  // namespace kvferry::kernels::cpu
#endif  // HWY_ONCE
