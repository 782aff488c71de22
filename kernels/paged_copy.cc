#include "kernels/paged_copy.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "kernels/axes.h"
#include "kernels/format.h"
#include "kernels/layout.h"
#include "kernels/specialization.h"

namespace kvferry::kernels {
namespace {

bool IsValid(const Shape& shape, const Layout& layout) {
  const auto bytes = static_cast<uint32_t>(layout.element_bytes);
  const bool width_fits = layout.type == Type::kOpaque
                              ? std::has_single_bit(bytes) && bytes <= 16
                              : bytes == FormatOf(layout.type).bytes;
  return width_fits && shape.parts > 0 && shape.heads > 0 && shape.dim > 0 &&
         layout.page_size > 0 && layout.split > 0 &&
         shape.dim % layout.split == 0;
}

bool KeepsOrder(const Shape& shape, const Layout& source,
                const Layout& destination) {
  TokenAxes token = CommonAxes(shape, source, destination, /*scaled=*/false);
  if (token.phases > 1) return false;
  token.axes.Insert({std::min(source.page_size, destination.page_size),
                     source.slot, destination.slot});
  int64_t previous = 0;
  for (const Axis& axis : token.axes) {
    if (axis.source == 0) continue;  // A repeated axis has no place in memory.
    const bool reversed = (axis.source < 0) != (axis.destination < 0);
    if (reversed || std::abs(axis.source) < previous) return false;
    previous = std::abs(axis.source);
  }
  return true;
}

}  // namespace

std::unique_ptr<const PagedCopy> PagedCopy::Create(const Shape& shape,
                                                   const Layout& source,
                                                   const Layout& destination,
                                                   bool scaled) {
  if (!IsValid(shape, source) || !IsValid(shape, destination)) return nullptr;
  const bool casts = scaled || source.type != destination.type ||
                     source.element_bytes != destination.element_bytes;
  if (casts &&
      (source.type == Type::kOpaque || destination.type == Type::kOpaque)) {
    return nullptr;
  }
  Kind kind = Kind::kCast;
  if (!casts) {
    kind = KeepsOrder(shape, source, destination) ? Kind::kByteCopy
                                                  : Kind::kRelayout;
  }
  return std::make_unique<Specialization>(kind, shape, source, destination,
                                          scaled);
}

std::unique_ptr<const PagedCopy> PagedCopy::CreateZero(
    const Shape& shape, const Layout& destination) {
  if (!IsValid(shape, destination)) return nullptr;
  return std::make_unique<Specialization>(Kind::kZero, shape, destination,
                                          destination,
                                          /*scaled=*/false);
}

}  // namespace kvferry::kernels
