#include "agent/plan/eraser.h"

#include <algorithm>

namespace kvferry::plan {

Eraser::Eraser(std::shared_ptr<const Geometry> geometry)
    : geometry_(std::move(geometry)) {
  for (const Plane& plane : geometry_->planes) {
    const kernels::Shape shape{1, plane.heads(), plane.dim()};
    const kernels::Layout layout = plane.Layout();
    if (!kernels_.empty() && kernels_.back()->shape() == shape &&
        kernels_.back()->destination() == layout) {
      kernels_.push_back(kernels_.back());
    } else {
      kernels_.push_back(kernels::PagedCopy::CreateZero(shape, layout));
    }
  }
}

void Eraser::Around(int64_t skip, int64_t begin, int64_t end, const Pages& pool,
                    Copies& out) const {
  for (int64_t* token : {&skip, &begin, &end})
    *token = geometry_->tokens.Before(*token);
  if (begin >= end) return;
  const int64_t size = geometry_->page_size;
  const Slice before{std::max(skip, begin / size * size), begin};
  const Slice after{end, (end + size - 1) / size * size};
  for (const auto [from, to] : {before, after}) {
    for (size_t i = 0; from < to && i < kernels_.size(); ++i) {
      const Plane& plane = geometry_->planes[i];
      out.push_back({.op = kernels_[i].get(),
                     .destination = {pool.regions[plane.region] + plane.offset,
                                     pool.table, from},
                     .tokens = to - from});
    }
  }
}

}  // namespace kvferry::plan
