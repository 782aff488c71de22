#include "src/addressing.h"

#include <algorithm>
#include <bit>

#include "src/saturating.h"

namespace hurray::internal {
namespace {

Strides StridesOf(const Dims& sizes, LayoutTag order, const Strides& given) {
  if (order == LayoutTag::kStrided) return given;
  return order == LayoutTag::kRowMajor ? RowMajorStrides(sizes)
                                       : ColumnMajorStrides(sizes);
}

Reach PackedReach(uint64_t count) { return {0, Clamp(count - 1)}; }

Reach AffineReach(const Dims& sizes, LayoutTag order, const Strides& strides) {
  if (order != LayoutTag::kStrided) return PackedReach(Product(sizes));
  Reach reach;
  for (size_t k = 0; k < sizes.size(); ++k) {
    uint64_t& side = strides[k] < 0 ? reach.before : reach.after;
    side = Add(side, Mul(Magnitude(strides[k]), sizes[k] - 1));
  }
  return reach;
}

// The number of tiles along each axis at one level.
Dims Grid(const Dims& shape, const Tiled& tiled, size_t level) {
  Dims grid = level == 0 ? shape : tiled.levels[level - 1].tile_shape;
  for (size_t k = 0; k < grid.size(); ++k) {
    grid[k] = CeilDiv(grid[k], tiled.levels[level].tile_shape[k]);
  }
  return grid;
}

// Tiles at the edge count in full.
Reach TiledReach(const Dims& shape, const Tiled& tiled) {
  const TileLevel& last = tiled.levels.back();
  Reach reach =
      AffineReach(last.tile_shape, last.inner_layout, last.inner_strides);
  for (size_t i = 0; i < tiled.levels.size(); ++i) {
    const TileLevel& level = tiled.levels[i];
    const Reach tiles = AffineReach(Grid(shape, tiled, i), level.outer_layout,
                                    level.outer_strides);
    const uint64_t tile = Product(level.tile_shape);
    reach.before = Add(reach.before, Mul(tiles.before, tile));
    reach.after = Add(reach.after, Mul(tiles.after, tile));
  }
  return reach;
}

// Bit b of coordinate k becomes bit b * rank + k.
uint64_t Interleave(Index index) {
  uint64_t code = 0;
  for (size_t k = 0; k < index.size(); ++k) {
    for (uint64_t rest = index[k]; rest != 0; rest &= rest - 1) {
      code = Add(code, Pow2(std::countr_zero(rest) * index.size() + k));
    }
  }
  return code;
}

// Codes grow with each coordinate. With unequal bit counts the last element's
// code can pass the size that the bits imply.
Reach MortonReach(Dims last, const Morton& morton) {
  uint64_t bits = 0;
  for (uint32_t count : morton.bits) bits += count;
  for (uint64_t& size : last) --size;
  return {0, std::max(Interleave(last), PackedReach(Pow2(bits)).after)};
}

// Skilling, "Programming the Hilbert curve" (2004).
uint64_t HilbertCode(Index index, uint32_t order) {
  Dims x(index.begin(), index.end());
  const uint64_t top = Pow2(order - 1);
  for (uint64_t bit = top; bit > 1; bit >>= 1) {
    for (uint64_t& coordinate : x) {
      if (coordinate & bit) {
        x[0] ^= bit - 1;
      } else {
        const uint64_t differing = (x[0] ^ coordinate) & (bit - 1);
        x[0] ^= differing;
        coordinate ^= differing;
      }
    }
  }
  for (size_t k = 1; k < x.size(); ++k) x[k] ^= x[k - 1];
  uint64_t flip = 0;
  for (uint64_t bit = top; bit > 1; bit >>= 1) {
    if (x.back() & bit) flip ^= bit - 1;
  }
  for (uint64_t& coordinate : x) coordinate ^= flip;
  std::reverse(x.begin(), x.end());
  return Interleave(x);
}

}  // namespace

bool HasAddresses(const Dims& shape) {
  return std::none_of(shape.begin(), shape.end(), [](uint64_t size) {
    return size == 0 || size == kDynamic;
  });
}

Reach ReachOf(const Dims& shape, const Layout& layout) {
  if (const auto* strided = std::get_if<Strided>(&layout)) {
    return AffineReach(shape, LayoutTag::kStrided, strided->strides);
  }
  if (const auto* tiled = std::get_if<Tiled>(&layout)) {
    return TiledReach(shape, *tiled);
  }
  if (const auto* morton = std::get_if<Morton>(&layout)) {
    return MortonReach(shape, *morton);
  }
  return PackedReach(Product(shape));
}

uint64_t FitBuffer(Descriptor& d) {
  if (!HasAddresses(d.shape)) return d.byte_offset = 0;
  const Reach reach = ReachOf(d.shape, d.layout);
  d.byte_offset = PackedBytes(BitWidth(d), reach.before);
  return Add(d.byte_offset, PackedBytes(BitWidth(d), Add(reach.after, 1)));
}

DenseAddresses::DenseAddresses(const Descriptor& d) : layout_(d.layout) {
  const auto* tiled = std::get_if<Tiled>(&d.layout);
  if (tiled == nullptr) {
    strides_ = ElementStrides(d).value_or(Strides());
    return;
  }
  for (size_t i = 0; i < tiled->levels.size(); ++i) {
    const TileLevel& level = tiled->levels[i];
    tilings_.push_back({&level.tile_shape, Product(level.tile_shape),
                        StridesOf(Grid(d.shape, *tiled, i), level.outer_layout,
                                  level.outer_strides)});
  }
  const TileLevel& last = tiled->levels.back();
  strides_ = StridesOf(last.tile_shape, last.inner_layout, last.inner_strides);
}

int64_t DenseAddresses::operator()(Index index) const {
  if (std::holds_alternative<Morton>(layout_)) return Interleave(index);
  if (const auto* hilbert = std::get_if<Hilbert>(&layout_)) {
    return HilbertCode(index, hilbert->order);
  }
  uint64_t offset = 0;
  for (size_t k = 0; k < index.size(); ++k) {
    uint64_t within = index[k];
    for (const Tiling& tiling : tilings_) {
      const uint64_t size = (*tiling.tile_shape)[k];
      offset += within / size * tiling.strides[k] * tiling.tile_elements;
      within %= size;
    }
    offset += within * strides_[k];
  }
  return offset;
}

}  // namespace hurray::internal
