#include "agent/plan/step_kernels.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace kvferry::plan {

using kernels::Layout;
using kernels::PagedCopy;
using kernels::Shape;

std::unique_ptr<const StepKernels> StepKernels::Create(
    const Shape& shape, const Layout& source, const Layout& destination,
    bool scaled, bool plain) {
  std::unique_ptr<StepKernels> form(new StepKernels);
  form->direct_ = PagedCopy::Create(shape, source, destination, scaled);
  if (form->direct_ == nullptr) return nullptr;
  form->scaled_ = scaled;
  form->plain_ = plain;
  form->narrows_ = !plain && destination.element_bytes < source.element_bytes;
  form->token_bytes_ = shape.parts * shape.heads * shape.dim *
                       (form->narrows_ ? destination : source).element_bytes;
  form->pack_ = form->MakePack(source.page_size);
  form->unpack_ = form->MakeUnpack(source.page_size);
  return form;
}

StepKernels::Kernel StepKernels::MakePack(int64_t slots) const {
  return PagedCopy::Create(direct_->shape(), direct_->source(), Wire(slots),
                           scaled_ && narrows_);
}

StepKernels::Kernel StepKernels::MakeUnpack(int64_t slots) const {
  return PagedCopy::Create(direct_->shape(), Wire(slots),
                           direct_->destination(), scaled_ && !narrows_);
}

Layout StepKernels::Wire(int64_t slots) const {
  const Shape& shape = direct_->shape();
  const Layout& source = direct_->source();
  const Layout& narrower = narrows_ ? direct_->destination() : source;
  Layout wire{.type = narrower.type,
              .element_bytes = narrower.element_bytes,
              .page_size = slots,
              .split = source.split};
  struct Axis {
    int64_t Layout::* stride;
    int64_t extent;
  };
  // Innermost first. Ties keep this order, which is part of the wire format.
  std::array<Axis, 5> axes = {{{&Layout::dim_inner, source.split},
                               {&Layout::dim_outer, shape.dim / source.split},
                               {&Layout::head, shape.heads},
                               {&Layout::part, shape.parts},
                               {&Layout::slot, slots}}};
  std::stable_sort(axes.begin(), axes.end(), [&](const Axis& a, const Axis& b) {
    return !plain_ && std::abs(source.*a.stride) < std::abs(source.*b.stride);
  });
  wire.page = wire.element_bytes;
  for (const Axis& axis : axes) {
    wire.*axis.stride = wire.page;
    wire.page *= axis.extent;
  }
  return wire;
}

int64_t StepKernels::PieceBytes(int64_t together) const {
  const Shape& shape = direct_->shape();
  const Layout& from = direct_->source();
  const Layout& to = direct_->destination();
  struct Axis {
    int64_t extent, from, to;
  };
  const auto stride_at = [](const Layout& layout, int64_t d) {
    return d % layout.split * layout.dim_inner +
           d / layout.split * layout.dim_outer;
  };
  const int64_t inner = std::gcd(from.split, to.split);
  const int64_t outer = std::lcm(from.split, to.split);
  const bool nested = inner == std::min(from.split, to.split);
  const std::array<Axis, 6> axes = {
      {{inner, from.dim_inner, to.dim_inner},
       {nested ? outer / inner : 1, stride_at(from, inner),
        stride_at(to, inner)},
       {shape.dim / outer, stride_at(from, outer), stride_at(to, outer)},
       {shape.heads, from.head, to.head},
       {shape.parts, from.part, to.part},
       {std::gcd(std::gcd(from.page_size, to.page_size), together), from.slot,
        to.slot}}};
  int64_t elements = 1;
  for (size_t pass = 0; pass < axes.size(); ++pass) {
    for (const Axis& axis : axes) {
      if (axis.from == elements * from.element_bytes &&
          axis.to == elements * to.element_bytes) {
        elements *= axis.extent;
      }
    }
  }
  return elements * from.element_bytes;
}

}  // namespace kvferry::plan
