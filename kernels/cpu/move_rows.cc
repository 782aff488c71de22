#include <algorithm>
#include <cstdint>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move_rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvferry::kernels::cpu::HWY_NAMESPACE {

void MoveBatch(const Batch& batch, int64_t element_bytes) {
  const bool stream = batch.stores == Stores::kStreaming;
  const int ahead = batch.ahead;
  const Piece* const end = batch.pieces + batch.count;
  for (const Piece* piece = batch.pieces; piece != end; ++piece) {
    MoveRow(Raw(piece->source), Raw(piece->destination),
            piece->elements * element_bytes, Raw(piece[ahead].source), stream);
  }
}

void ZeroBatch(const Batch& batch, int64_t element_bytes) {
  constexpr int64_t kStep = 1024;
  alignas(kLineBytes) static constexpr uint8_t kZeros[kStep] = {};
  for (int i = 0; i < batch.count; ++i) {
    const Piece& piece = batch.pieces[i];
    const int64_t bytes = piece.elements * element_bytes;
    for (int64_t done = 0; done < bytes; done += kStep) {
      MoveRow(kZeros, Raw(piece.destination) + done,
              std::min(kStep, bytes - done), kZeros,
              batch.stores == Stores::kStreaming);
    }
  }
}

}  // namespace kvferry::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvferry::kernels::cpu {

HWY_EXPORT(MoveBatch);
HWY_EXPORT(ZeroBatch);

void MoveRows(const Batch& batch, int64_t element_bytes) {
  HWY_DYNAMIC_DISPATCH(MoveBatch)(batch, element_bytes);
}

void ZeroRows(const Batch& batch, int64_t element_bytes) {
  HWY_DYNAMIC_DISPATCH(ZeroBatch)(batch, element_bytes);
}

}  // namespace kvferry::kernels::cpu
#endif  // HWY_ONCE
