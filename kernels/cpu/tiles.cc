#include "kernels/cpu/tiles.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/axes.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/reorder.h"
#include "kernels/cpu/rows.h"

namespace kvferry::kernels::cpu {
namespace {

// A tile is cut into patches that stay in the first-level cache. A patch is
// gathered in the destination's order, and then leaves as rows.
constexpr int64_t kPatchBytes = 8192;
constexpr int64_t kMaxPatchRows = 256;
constexpr int64_t kMinPatchRows = 16;

void RunPatch(const Nest& nest, const Piece& patch, int64_t rows,
              int64_t columns, const std::byte* next, Stores stores) {
  const Conversion& conversion = nest.conversion;
  const Axis& down = nest.down;
  const Axis& across = nest.across;
  const int64_t in_unit = nest.run * conversion.source_bytes;
  const int64_t out_unit = nest.run * conversion.destination_bytes;
  const int64_t in_row = columns * in_unit;
  const int64_t out_row = columns * out_unit;
  const bool dense_rows = across.destination == out_unit;
  const bool one_row = dense_rows && down.destination == out_row;
  const bool long_rows = one_row || (dense_rows && out_row >= kLineBytes);

  if (conversion.action == Conversion::Action::kMove && !long_rows) {
    Reorder(patch.source, patch.destination, in_unit,
            {rows, down.source, down.destination},
            {columns, across.source, across.destination}, next);
    return;
  }
  alignas(kLineBytes) std::byte gathered[kPatchBytes];
  if (conversion.action != Conversion::Action::kZero) {
    Reorder(patch.source, gathered, in_unit, {rows, down.source, in_row},
            {columns, across.source, in_unit}, next);
  }
  if (long_rows && !one_row) {
    Piece pieces[kMaxPatchRows];
    for (int64_t i = 0; i < rows; ++i) {
      pieces[i] = {gathered + i * in_row,
                   patch.destination + i * down.destination, columns * nest.run,
                   patch.scale};
    }
    RunRows({pieces, static_cast<int>(rows), 0, stores}, conversion);
    return;
  }
  Piece whole{gathered, patch.destination, rows * columns * nest.run,
              patch.scale};
  if (one_row) return RunRows({&whole, 1, 0, stores}, conversion);
  alignas(kLineBytes) std::byte converted[kPatchBytes];
  whole.destination = converted;
  RunRows({&whole, 1, 0, Stores::kCached}, conversion);
  Reorder(converted, patch.destination, out_unit,
          {rows, out_row, down.destination},
          {columns, out_unit, across.destination}, converted);
}

}  // namespace

void RunTiles(const Batch& batch, const Nest& nest) {
  const Axis& down = nest.down;
  const Axis& across = nest.across;
  const int64_t units =
      kPatchBytes / (nest.run * std::max(nest.conversion.source_bytes,
                                         nest.conversion.destination_bytes));
  const int64_t columns =
      std::min(across.extent, units / std::min(down.extent, kMinPatchRows));
  const int64_t rows = std::min(units / columns, kMaxPatchRows);
  for (int p = 0; p < batch.count; ++p) {
    const Piece& tile = batch.pieces[p];
    const ptrdiff_t lead = batch.pieces[p + batch.ahead].source - tile.source;
    for (int64_t i = 0; i < down.extent; i += rows) {
      for (int64_t j = 0; j < across.extent; j += columns) {
        Piece patch = tile;
        patch.source += i * down.source + j * across.source;
        patch.destination += i * down.destination + j * across.destination;
        RunPatch(nest, patch, std::min(rows, down.extent - i),
                 std::min(columns, across.extent - j), patch.source + lead,
                 batch.stores);
      }
    }
  }
}

}  // namespace kvferry::kernels::cpu
