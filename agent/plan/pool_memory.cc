#include "agent/plan/pool_memory.h"

#include <algorithm>
#include <numeric>

#include <utility>
#include "absl/strings/str_join.h"
#include "agent/base/status.h"

namespace kvferry::plan {
namespace {

// What Hurray asks of a buffer that is shared or on a GPU.
constexpr int64_t kRegionAlignment = 4096;

absl::Status ReadAxes(const View& view, Plane& plane) {
  const size_t axes = view.shape.size();
  if (axes != 4 && axes != 5) {
    return Invalid("the shape is [", absl::StrJoin(view.shape, ", "),
                   "], but a view has the 4 axes [page, slot, head, dim], or 5 "
                   "with dim split in two");
  }
  if (!view.strides.empty() && view.strides.size() != axes) {
    return Invalid("there are ", view.strides.size(), " strides for ", axes,
                   " axes");
  }
  plane.axes = axes;
  int64_t dense = 1;
  for (int axis = axes - 1; axis >= 0; --axis) {
    plane.shape[axis] = view.shape[axis];
    const int64_t stride = view.strides.empty() ? dense : view.strides[axis];
    // Array libraries put anything in the stride of an axis of extent 1.
    if (__builtin_mul_overflow(view.shape[axis] == 1 ? 0 : stride,
                               plane.element.bytes, &plane.strides[axis]) ||
        __builtin_mul_overflow(dense, view.shape[axis], &dense)) {
      return Invalid("the shape and strides reach past any real memory");
    }
  }
  return absl::OkStatus();
}

// Until PlaceInRegions, a plane's offset is its address.
absl::StatusOr<Plane> ReadPlane(const Geometry& geometry, int part_index,
                                const Part& part, size_t index) {
  const View& view = part.layers[index];
  Plane plane{.part = part_index,
              .layer = part.shard.layers.empty() ? static_cast<int>(index)
                                                 : part.shard.layers[index],
              .first_head = part.shard.first_head,
              .offset = reinterpret_cast<intptr_t>(view.data)};
  const auto read = [&]() -> absl::Status {
    KVFERRY_ASSIGN_OR_RETURN(plane.element, FindElement(view.dtype));
    return ReadAxes(view, plane);
  };
  KVFERRY_RETURN_IF_ERROR(Annotate(geometry.Name(plane), read()));
  plane.total_heads =
      part.shard.total_heads == 0 ? plane.heads() : part.shard.total_heads;
  KVFERRY_RETURN_IF_ERROR(CheckPlane(geometry, plane));
  if (!part.scales.empty()) {
    plane.scales = part.scales[index];
    if (plane.scales.empty()) {
      return Invalid(geometry.Name(plane), " has an empty list of scales");
    }
    if (plane.scales.size() == 1) {
      plane.scales.resize(plane.heads(), part.scales[index][0]);
    }
  }
  if (plane.offset <= -plane.Reach().begin || plane.offset > INT64_MAX / 2) {
    return Invalid(geometry.Name(plane), " has a null or impossible address");
  }
  return plane;
}

absl::Status CheckCounts(const Part& part) {
  const size_t views = part.layers.size();
  if (!part.shard.layers.empty() && part.shard.layers.size() != views) {
    return Invalid("part ", Quoted(part.name), " has ", views,
                   " views, but its shard lists ", part.shard.layers.size(),
                   " layers");
  }
  if (!part.scales.empty() && part.scales.size() != views) {
    return Invalid("part ", Quoted(part.name), " has ", views,
                   " layers, but scales for ", part.scales.size());
  }
  return absl::OkStatus();
}

std::vector<std::byte*> PlaceInRegions(Geometry& geometry) {
  const auto low = [](const Plane& plane) {
    return plane.offset + plane.Reach().begin;
  };
  std::sort(geometry.planes.begin(), geometry.planes.end(),
            [&](const Plane& a, const Plane& b) { return low(a) < low(b); });
  std::vector<std::byte*> starts;
  int64_t start = 0;
  int64_t end = 0;
  for (Plane& plane : geometry.planes) {
    if (low(plane) >= end) {
      start = low(plane) / kRegionAlignment * kRegionAlignment;
      starts.push_back(reinterpret_cast<std::byte*>(start));
      geometry.region_bytes.push_back(0);
    }
    end = std::max(end, plane.offset + plane.Reach().end);
    geometry.region_bytes.back() = end - start;
    plane.region = starts.size() - 1;
    plane.offset -= start;
  }
  return starts;
}

}  // namespace

absl::StatusOr<PoolMemory> DescribeViews(std::string_view model,
                                         std::span<const Part> parts) {
  auto geometry = std::make_shared<Geometry>();
  geometry->model = model;
  int64_t planes = 0;
  for (const Part& part : parts) {
    geometry->parts.push_back(part.name);
    planes += part.layers.size();
  }
  if (planes > kMaxPlanes) {
    return Exhausted("a pool has at most ", kMaxPlanes,
                     " views over all parts and layers, not ", planes);
  }
  std::sort(geometry->parts.begin(), geometry->parts.end());

  PoolMemory survey;
  for (const Part& part : parts) {
    KVFERRY_RETURN_IF_ERROR(CheckCounts(part));
    const TokenShard tokens{part.shard.token_rank, part.shard.token_ranks,
                            part.shard.token_block};
    if (std::exchange(geometry->tokens, tokens) != tokens &&
        &part != parts.data()) {
      return Invalid("parts ", Quoted(parts[0].name), " and ",
                     Quoted(part.name),
                     " hold different tokens; register them as two pools");
    }
    const int index = std::lower_bound(geometry->parts.begin(),
                                       geometry->parts.end(), part.name) -
                      geometry->parts.begin();
    for (size_t layer = 0; layer < part.layers.size(); ++layer) {
      KVFERRY_ASSIGN_OR_RETURN(Plane plane,
                               ReadPlane(*geometry, index, part, layer));
      const Location& location = part.layers[layer].location;
      if (!geometry->planes.empty() && location != survey.location) {
        return Invalid(geometry->Name(plane), " is on another device than ",
                       geometry->Name(geometry->planes[0]),
                       "; register one pool per device");
      }
      survey.location = location;
      geometry->planes.push_back(std::move(plane));
    }
  }
  geometry->memory = survey.location.kind;
  geometry->whole = planes > 0 && std::ranges::none_of(parts, HasShard);
  survey.regions = PlaceInRegions(*geometry);
  KVFERRY_RETURN_IF_ERROR(Finish(*geometry));
  survey.geometry = std::move(geometry);
  return survey;
}

std::vector<Part> ViewsOf(const Geometry& geometry,
                          std::span<std::byte* const> regions,
                          const Location& location,
                          const std::shared_ptr<const void>& owner) {
  std::vector<Part> parts;
  parts.reserve(geometry.parts.size());
  for (const std::string& name : geometry.parts) parts.push_back({name});
  for (const Plane& plane : geometry.planes) {
    View view{.data = regions[plane.region] + plane.offset,
              .dtype = std::string(plane.element.name),
              .owner = owner,
              .read_only = true,
              .location = location};
    for (int axis = 0; axis < plane.axes; ++axis) {
      view.shape.push_back(plane.shape[axis]);
      view.strides.push_back(plane.strides[axis] / plane.element.bytes);
    }
    Part& part = parts[plane.part];
    part.layers.push_back(std::move(view));
    part.shard.layers.push_back(plane.layer);
    part.shard.first_head = plane.first_head;
    part.shard.total_heads = plane.total_heads;
    part.shard.token_rank = geometry.tokens.rank;
    part.shard.token_ranks = geometry.tokens.ranks;
    part.shard.token_block = geometry.tokens.block;
    if (!plane.scales.empty()) part.scales.push_back(plane.scales);
  }
  return parts;
}

}  // namespace kvferry::plan
