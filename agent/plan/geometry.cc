#include "agent/plan/geometry.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "agent/base/words.h"

namespace kvferry::plan {
namespace {

absl::Status CheckPartNames(const std::vector<std::string>& parts) {
  if (parts.size() > kMaxParts) {
    return Exhausted("a pool has at most ", kMaxParts, " parts, not ",
                     parts.size());
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].empty()) return Invalid("a part's name is empty");
    KVFERRY_RETURN_IF_ERROR(CheckText("a part's name", parts[i]));
    if (i > 0 && parts[i - 1] >= parts[i]) {
      return Invalid("part ", Quoted(parts[i]),
                     " is named twice or out of order");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPlacement(const Geometry& geometry, const Plane& plane) {
  const Extent reach = plane.Reach();
  const bool inside =
      plane.region >= 0 && plane.region < geometry.region_bytes.size() &&
      geometry.region_bytes[plane.region] <= kMaxRegionBytes &&
      plane.offset >= -reach.begin && plane.offset <= kMaxRegionBytes &&
      plane.offset + reach.end <= geometry.region_bytes[plane.region];
  if (inside) return absl::OkStatus();
  return Invalid(geometry.Name(plane), " reaches outside its memory");
}

}  // namespace

Extent Plane::Reach() const {
  Extent reach{0, element.bytes};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t span = (shape[axis] - 1) * strides[axis];
    (span < 0 ? reach.begin : reach.end) += span;
  }
  return reach;
}

kernels::Layout Plane::Layout() const {
  const auto stride = [&](int axis) {
    return shape[axis] > 1 ? strides[axis] : 0;
  };
  kernels::Layout layout{.type = element.kernel_type,
                         .element_bytes = element.bytes,
                         .page_size = shape[1],
                         .split = dim(),
                         .page = stride(0),
                         .slot = stride(1),
                         .head = stride(2)};
  if (dim() == 1) {
    layout.dim_inner = element.bytes;
  } else if (shape[4] == 1) {
    layout.dim_inner = strides[3];
  } else {
    layout.dim_inner = strides[4];
    if (shape[3] > 1 && strides[3] != shape[4] * strides[4]) {
      layout.split = shape[4];
      layout.dim_outer = strides[3];
    }
  }
  return layout;
}

Slice Geometry::EntriesFor(int64_t begin, int64_t end) const {
  const int64_t first = tokens.Before(begin);
  const int64_t last = tokens.Before(end) - 1;
  if (first > last || planes.empty()) return {};
  return {first / page_size, last / page_size + 1};
}

std::string Geometry::Name(const Plane& plane) const {
  return absl::StrCat("part ", Quoted(parts[plane.part]), ", layer ",
                      plane.layer);
}

absl::Status CheckPlane(const Geometry& geometry, const Plane& plane) {
  const auto invalid = [&](const auto&... pieces) {
    return Invalid(geometry.Name(plane), ": ", pieces...);
  };
  if (plane.layer < 0 || plane.layer >= kMaxLayerNumber) {
    return invalid("a layer's number is from 0 to ", kMaxLayerNumber - 1);
  }
  constexpr std::array<int64_t, 5> kLimits = {kMaxPages, kMaxTokens, kMaxHeads,
                                              1 << 30, 1 << 30};
  constexpr std::array<const char*, 5> kAxes = {"page", "slot", "head", "dim",
                                                "inner dim"};
  for (size_t axis = 0; axis < kAxes.size(); ++axis) {
    if (plane.shape[axis] < 1 || plane.shape[axis] > kLimits[axis]) {
      return invalid("the ", kAxes[axis], " axis has extent ",
                     plane.shape[axis], ", outside 1 to ", kLimits[axis]);
    }
    const int64_t most =
        kMaxRegionBytes / std::max<int64_t>(plane.shape[axis] - 1, 1);
    if (plane.strides[axis] > most || plane.strides[axis] < -most) {
      return invalid("the stride of the ", kAxes[axis],
                     " axis reaches past any real memory");
    }
  }
  if (plane.dim() > kMaxTokenBytes / plane.element.bytes / plane.heads()) {
    return invalid("one token takes more than ", kMaxTokenBytes, " bytes");
  }
  if (plane.first_head < 0 || plane.total_heads > kMaxHeads ||
      plane.first_head > plane.total_heads ||
      plane.first_head + plane.heads() > plane.total_heads) {
    return invalid("the view's ", plane.heads(), " heads from first_head ",
                   plane.first_head, " do not fit in total_heads ",
                   plane.total_heads,
                   "; the axes must be [page, slot, head, dim]");
  }
  if (!plane.scales.empty() && plane.scales.size() != plane.heads()) {
    return invalid("there are ", plane.scales.size(), " scales for ",
                   plane.heads(), " heads; give one, or one per head");
  }
  for (const float scale : plane.scales) {
    if (!std::isfinite(scale) || scale <= 0) {
      return invalid("scale ", scale, " is not a finite positive number");
    }
  }
  return absl::OkStatus();
}

absl::Status Finish(Geometry& geometry) {
  if (geometry.model.empty()) {
    return Invalid("model is empty; name the model and its revision");
  }
  KVFERRY_RETURN_IF_ERROR(CheckText("model", geometry.model));
  KVFERRY_RETURN_IF_ERROR(CheckPartNames(geometry.parts));
  KVFERRY_RETURN_IF_ERROR(CheckTokenShard(geometry.tokens));
  if (geometry.tokens.ranks == 1) geometry.tokens = {};
  const auto key = [](const Plane& plane) {
    return std::tie(plane.layer, plane.part);
  };
  std::sort(geometry.planes.begin(), geometry.planes.end(),
            [&](const Plane& a, const Plane& b) { return key(a) < key(b); });

  geometry.layers.clear();
  int64_t token_bytes = 0;
  const Plane* previous = nullptr;
  for (const Plane& plane : geometry.planes) {
    KVFERRY_RETURN_IF_ERROR(CheckPlane(geometry, plane));
    KVFERRY_RETURN_IF_ERROR(CheckPlacement(geometry, plane));
    if (previous != nullptr && key(*previous) == key(plane)) {
      return Invalid(geometry.Name(plane), " is listed twice in the shard");
    }
    if (previous != nullptr && (plane.shape[0] != geometry.pages ||
                                plane.shape[1] != geometry.page_size)) {
      return Invalid(geometry.Name(plane), " has ", plane.shape[0],
                     " pages of ", plane.shape[1], " slots, but ",
                     geometry.Name(*previous), " has ", geometry.pages, " of ",
                     geometry.page_size,
                     "; every view of a pool has the axes [page, slot, head, "
                     "dim], with the same pages and slots");
    }
    geometry.pages = plane.shape[0];
    geometry.page_size = plane.shape[1];
    if (previous == nullptr || previous->layer != plane.layer) {
      geometry.layers.push_back(plane.layer);
    }
    token_bytes += plane.heads() * plane.dim() * plane.element.bytes;
    previous = &plane;
  }
  if (token_bytes > kMaxTokenBytes) {
    return Exhausted("one token takes ", token_bytes,
                     " bytes of this pool; the limit is ", kMaxTokenBytes);
  }
  return absl::OkStatus();
}

absl::Status CheckText(std::string_view what, std::string_view text) {
  if (text.size() <= kMaxTextBytes) return absl::OkStatus();
  return Invalid(what, " has ", text.size(), " bytes; the limit is ",
                 kMaxTextBytes, ", so pass a digest of it");
}

}  // namespace kvferry::plan
