// Two elements share a byte when a sum of strides times bounded integers falls
// in a short interval. Searching from the largest stride down leaves one or two
// candidates a level for any layout that nests its axes.
#include "agent/plan/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "absl/container/inlined_vector.h"
#include "agent/base/status.h"

namespace kvferry::plan {
namespace {

// stride * k, for k from 0 to `most`.
struct Term {
  int64_t stride;
  int64_t most;
};

class Search {
 public:
  // Adds stride * k for k from `least` to `most`.
  void Add(int64_t stride, int64_t least, int64_t most) {
    if (stride == 0) return;
    base_ += stride * (stride > 0 ? least : most);
    if (least == most) return;
    for (Term& term : terms_) {
      if (term.stride == std::abs(stride)) {
        term.most += most - least;
        return;
      }
    }
    terms_.push_back({std::abs(stride), most - least});
  }

  // Whether some sum lies in [low, high]. True also when the budget runs out.
  bool Hits(int64_t low, int64_t high) {
    std::sort(terms_.begin(), terms_.end(),
              [](const Term& a, const Term& b) { return a.stride > b.stride; });
    int64_t reach = 0;
    for (const Term& term : terms_) reach += term.stride * term.most;
    return Descend(terms_, reach, low - base_, high - base_);
  }

 private:
  bool Descend(std::span<const Term> terms, int64_t reach, int64_t low,
               int64_t high) {
    if (high < 0 || low > reach) return false;
    if (terms.empty() || --budget_ < 0) return true;
    const auto [stride, most] = terms.front();
    const int64_t rest = reach - stride * most;
    const int64_t first = low <= rest ? 0 : (low - rest + stride - 1) / stride;
    for (int64_t k = first; k <= std::min(most, high / stride); ++k) {
      if (Descend(terms.subspan(1), rest, low - k * stride,
                  high - k * stride)) {
        return true;
      }
    }
    return false;
  }

  absl::InlinedVector<Term, 10> terms_;
  int64_t base_ = 0;
  int64_t budget_ = 1 << 18;
};

// Two distinct indices differ first at some axis, where one is the larger.
bool OverlapsItself(const Plane& plane) {
  for (size_t first = 0; first < plane.shape.size(); ++first) {
    if (plane.shape[first] == 1) continue;
    Search search;
    search.Add(plane.strides[first], 1, plane.shape[first] - 1);
    for (size_t axis = first + 1; axis < plane.shape.size(); ++axis) {
      search.Add(plane.strides[axis], 1 - plane.shape[axis],
                 plane.shape[axis] - 1);
    }
    if (search.Hits(1 - plane.element.bytes, plane.element.bytes - 1)) {
      return true;
    }
  }
  return false;
}

bool Overlap(const Plane& a, const Plane& b) {
  Search search;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    search.Add(a.strides[axis], 0, a.shape[axis] - 1);
    search.Add(-b.strides[axis], 0, b.shape[axis] - 1);
  }
  const int64_t gap = b.offset - a.offset;
  return search.Hits(gap - a.element.bytes + 1, gap + b.element.bytes - 1);
}

}  // namespace

absl::Status CheckNoOverlap(const Geometry& geometry) {
  const std::vector<Plane>& planes = geometry.planes;
  for (size_t i = 0; i < planes.size(); ++i) {
    if (OverlapsItself(planes[i])) {
      return Invalid("elements of ", geometry.Name(planes[i]),
                     " overlap in memory, so the pool cannot be a destination; "
                     "check its strides");
    }
    for (size_t j = 0; j < i; ++j) {
      if (planes[i].region == planes[j].region &&
          Overlap(planes[i], planes[j])) {
        return Invalid(geometry.Name(planes[j]), " and ",
                       geometry.Name(planes[i]),
                       " overlap in memory, so the pool cannot be a "
                       "destination; give each view its own bytes");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace kvferry::plan
