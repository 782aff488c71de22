// The twelve layouts: how logical indices map to a tensor's buffers.
#ifndef HURRAY_LAYOUT_H_
#define HURRAY_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace hurray {

using Dims = absl::InlinedVector<uint64_t, 8>;
// Signed counts of elements. Zero and negative strides are legal.
using Strides = absl::InlinedVector<int64_t, 8>;

inline constexpr size_t kMaxRank = 64;
// The limit on nested tilings, and on nested composites.
inline constexpr size_t kMaxDepth = 8;
// In a shape, a dimension whose size is not known yet.
inline constexpr uint64_t kDynamic = UINT64_MAX;

enum class LayoutTag : uint8_t {
  kRowMajor = 0x01,
  kColumnMajor = 0x02,
  kStrided = 0x03,
  kTiled = 0x04,
  kMorton = 0x05,
  kCoo = 0x06,
  kCsr = 0x07,
  kCsc = 0x08,
  kCsf = 0x09,
  kBlockPaged = 0x0A,
  kComposite = 0x0B,
  kHilbert = 0x40,
};

struct RowMajor {
  bool operator==(const RowMajor&) const = default;
};

struct ColumnMajor {
  bool operator==(const ColumnMajor&) const = default;
};

struct Strided {
  Strides strides;
  bool operator==(const Strided&) const = default;
};

struct TileLevel {
  Dims tile_shape;
  // Row-major, column-major or strided. The inner layout is kTiled at every
  // level but the last.
  LayoutTag outer_layout = LayoutTag::kRowMajor;
  LayoutTag inner_layout = LayoutTag::kRowMajor;
  Strides outer_strides;  // In tiles. Empty unless outer_layout is strided.
  Strides inner_strides;  // Empty unless inner_layout is strided.
  bool operator==(const TileLevel&) const = default;
};

struct Tiled {
  std::vector<TileLevel> levels;  // Outermost first.
  bool operator==(const Tiled&) const = default;
};

struct Morton {
  std::vector<uint32_t> bits;  // By dimension.
  bool operator==(const Morton&) const = default;
};

// Buffers: values, indices.
struct Coo {
  uint64_t nnz = 0;
  bool is_sorted = false;
  bool operator==(const Coo&) const = default;
};

// Buffers: values, col_indices, row_ptr.
struct Csr {
  uint64_t nnz = 0;
  bool operator==(const Csr&) const = default;
};

// Buffers: values, row_indices, col_ptr.
struct Csc {
  uint64_t nnz = 0;
  bool operator==(const Csc&) const = default;
};

// Buffers: values, then pos and crd for each level of the tree.
struct Csf {
  uint64_t nnz = 0;
  std::vector<uint32_t> mode_order;  // The dimension at each level.
  bool operator==(const Csf&) const = default;
};

enum class KvRole : uint8_t { kKey, kValue, kGeneric };
enum class IndexType : uint8_t { kUint32, kUint64 };
inline constexpr uint32_t kNoLayer = UINT32_MAX;

// Shape: [tokens, heads, head_dim]. Buffers: page_pool, block_table, seq_ptr.
struct BlockPaged {
  uint32_t page_size = 0;
  uint64_t num_pages = 0;
  uint32_t paged_axis = 0;
  uint32_t num_seqs = 0;
  KvRole kv_role = KvRole::kGeneric;
  uint32_t layer_index = kNoLayer;
  IndexType index_type = IndexType::kUint32;
  bool operator==(const BlockPaged&) const = default;
};

enum class CompositionRule : uint8_t { kPartition = 1, kOverlay, kGroup };
enum class CombineOp : uint8_t { kNone, kReplace, kAdd };

// A head with no buffers, which owns the next `member_count` tensors.
struct Composite {
  CompositionRule rule = CompositionRule::kGroup;
  CombineOp combine_op = CombineOp::kNone;  // For overlays only.
  uint32_t member_count = 0;
  bool operator==(const Composite&) const = default;
};

// Every dimension is 2^order.
struct Hilbert {
  uint32_t order = 0;
  bool operator==(const Hilbert&) const = default;
};

// In tag order.
using Layout = std::variant<RowMajor, ColumnMajor, Strided, Tiled, Morton, Coo,
                            Csr, Csc, Csf, BlockPaged, Composite, Hilbert>;

LayoutTag Tag(const Layout& layout);

// "row_major", "block_paged" and so on.
std::string_view Name(LayoutTag tag);

// Whether each element has a place in buffer 0 that needs no index buffer.
constexpr bool IsDense(LayoutTag tag) {
  return tag <= LayoutTag::kMorton || tag == LayoutTag::kHilbert;
}

constexpr bool IsSparse(LayoutTag tag) {
  return tag >= LayoutTag::kCoo && tag <= LayoutTag::kCsf;
}

// The strides that the two contiguous layouts imply. They saturate if the
// shape is too large to address.
Strides RowMajorStrides(const Dims& shape);
Strides ColumnMajorStrides(const Dims& shape);

}  // namespace hurray

#endif  // HURRAY_LAYOUT_H_
