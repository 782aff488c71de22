#include "hurray/layout.h"

#include <algorithm>
#include <iterator>

#include "src/saturating.h"

namespace hurray {

LayoutTag Tag(const Layout& layout) {
  return std::holds_alternative<Hilbert>(layout)
             ? LayoutTag::kHilbert
             : static_cast<LayoutTag>(layout.index() + 1);
}

std::string_view Name(LayoutTag tag) {
  static constexpr std::string_view kNames[] = {
      "unknown", "row_major", "column_major", "strided",
      "tiled",   "morton",    "coo",          "csr",
      "csc",     "csf",       "block_paged",  "composite"};
  if (tag == LayoutTag::kHilbert) return "hilbert";
  const auto index = static_cast<size_t>(tag);
  return kNames[index < std::size(kNames) ? index : 0];
}

Strides ColumnMajorStrides(const Dims& shape) {
  Strides strides(shape.size());
  uint64_t step = 1;
  for (size_t k = 0; k < shape.size(); ++k) {
    strides[k] = std::min<uint64_t>(step, INT64_MAX);
    step = internal::Mul(step, shape[k]);
  }
  return strides;
}

Strides RowMajorStrides(const Dims& shape) {
  Strides strides = ColumnMajorStrides(Dims(shape.rbegin(), shape.rend()));
  std::reverse(strides.begin(), strides.end());
  return strides;
}

}  // namespace hurray
