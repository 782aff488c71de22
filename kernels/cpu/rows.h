// The vector kernels for rows: elements that are contiguous on both sides.
#ifndef KVFERRY_KERNELS_CPU_ROWS_H_
#define KVFERRY_KERNELS_CPU_ROWS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/nest.h"
#include "kernels/layout.h"
#include "kernels/paged_copy.h"

namespace kvferry::kernels::cpu {

// Has no initializers, since large arrays of these live on the stack.
struct Piece {
  const std::byte* source;
  std::byte* destination;
  int64_t elements;
  const Scale* scale;  // Never null.
};

// While piece i is copied, the source of piece i + ahead is prefetched. So
// `pieces` has count + ahead entries.
struct Batch {
  const Piece* pieces = nullptr;
  int count = 0;
  int ahead = 0;
  Stores stores = Stores::kCached;
};

// None of these fences its stores.
void MoveRows(const Batch& batch, int64_t element_bytes);
void ZeroRows(const Batch& batch, int64_t element_bytes);
void CastRows(const Batch& batch, Type from, Type to);

inline void RunRows(const Batch& batch, const Conversion& conversion) {
  switch (conversion.action) {
    case Conversion::Action::kMove:
      return MoveRows(batch, conversion.destination_bytes);
    case Conversion::Action::kZero:
      return ZeroRows(batch, conversion.destination_bytes);
    case Conversion::Action::kCast:
      return CastRows(batch, conversion.from, conversion.to);
  }
}

}  // namespace kvferry::kernels::cpu

#endif  // KVFERRY_KERNELS_CPU_ROWS_H_
