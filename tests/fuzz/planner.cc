// The input makes two pools and damages their descriptions. Whatever the
// planner accepts must stay inside both pools, and move the same bytes in place
// as by a stream.
#include <algorithm>
#include <climits>
#include <cstring>

#include "agent/plan/cover.h"
#include "agent/plan/description.h"
#include "agent/plan/eraser.h"
#include "agent/plan/overlap.h"
#include "tests/core/test_pool.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace kvferry::fuzz {
namespace {

using test::Require;
using GeometryPtr = std::shared_ptr<const plan::Geometry>;

constexpr int64_t kMaxRunBytes = 1 << 20;
constexpr std::array kTypes = {"bfloat16",    "float32",     "float16",
                               "float8_e4m3", "float8_e5m2", "int8",
                               "int4",        "float64"};
// The last two make a token too long for one step.
constexpr std::array kDims = {4, 1, 2, 6, 12, 16, 24, 64, 130, 4098, 16392};

// A dense pool whose axes lie in any order.
plan::Geometry MakeGeometry(Input& input, int64_t dim) {
  plan::Geometry geometry{.model = "model", .parts = {"key", "value"}};
  plan::Plane plane{.element = *plan::FindElement(input.Among(kTypes)),
                    .total_heads = 3};
  plane.first_head = input.Below(3);
  plane.shape = {3, 1 + input.Below(3), 3 - plane.first_head, dim, 1};
  plane.shape[2] -= input.Below(plane.shape[2]);
  if (const int split = input.Below(9); split > 0 && dim % split == 0) {
    plane.axes = 5;
    plane.shape[3] /= split;
    plane.shape[4] = split;
  }
  if (input.Flag()) plane.scales.assign(plane.heads(), 1 + input.Below(3));
  const int layers = dim > 1000 ? 1 : 2;
  // Innermost first. Axis 5 is the part and axis 6 the layer.
  std::array<int, 7> order = {4, 3, 2, 1, 0, 5, 6};
  for (int i = 0; i < 6; ++i)
    std::swap(order[i], order[i + input.Below(7 - i)]);
  std::array<int64_t, 7> strides;
  int64_t bytes = plane.element.bytes;
  for (const int axis : order) {
    strides[axis] = bytes;
    bytes *= axis < 5 ? plane.shape[axis] : axis == 5 ? 2 : layers;
  }
  std::copy_n(strides.begin(), plane.axes, plane.strides.begin());
  geometry.region_bytes = {bytes};
  for (int i = 0; i < 2 * layers; ++i) {
    plane.part = i % 2;
    plane.layer = i / 2;
    plane.offset = plane.part * strides[5] + plane.layer * strides[6];
    geometry.planes.push_back(plane);
  }
  return geometry;
}

void Distort(Input& input, plan::Geometry& geometry) {
  const int move = input.Below(6);
  const int axis = input.Below(geometry.planes[0].axes);
  const int only = input.Below(8);  // Past the last plane, all of them.
  const int64_t number = input.Number(geometry.planes[0].strides[axis]);
  for (int i = 0; i < geometry.planes.size(); ++i) {
    if (only < geometry.planes.size() && only != i) continue;
    plan::Plane& plane = geometry.planes[i];
    if (move == 0) plane.strides[axis] = number;
    if (move == 1) plane.shape[axis] = number;
    if (move == 2) plane.offset = number;
    if (move == 3) geometry.region_bytes[0] = number;
    if (move == 4) plane.layer = number;
    if (move == 5 && plan::CheckPlane(geometry, plane).ok()) {
      plane.offset = static_cast<uint64_t>(plane.offset) +
                     (plane.shape[axis] - 1) * plane.strides[axis];
      plane.strides[axis] *= -1;
    }
  }
}

// Null for a pool that is refused.
GeometryPtr ReadPool(Input& input, int64_t dim) {
  plan::Geometry geometry = MakeGeometry(input, dim);
  for (int i = input.Below(4); i > 0; --i) Distort(input, geometry);
  geometry.tokens = {.ranks = 1 + input.Below(3), .block = 1 + input.Below(3)};
  geometry.tokens.rank = input.Below(geometry.tokens.ranks);
  if (input.Below(16) == 15) geometry.planes.clear();  // A rank with no layer.
  if (!plan::Finish(geometry).ok()) return nullptr;
  auto description = plan::Describe(geometry);
  if (!description.ok()) return nullptr;
  for (int i = input.Below(4); i > 0; --i) input.Tamper(*description);
  const auto read = plan::ReadDescription(*description);
  CheckShowable(read.status());
  return read.value_or(nullptr);
}

// Each region is a heap block of exactly the size that was described.
class Memory {
 public:
  Memory(const plan::Geometry& geometry, int64_t tokens) : geometry_(geometry) {
    for (const int64_t bytes : geometry.region_bytes) {
      regions_.push_back(
          blocks_.emplace_back(test::AllocateExactly(bytes)).get());
    }
    for (int64_t token = 0; token < geometry.tokens.Before(tokens);
         token += geometry.page_size) {
      table_.push_back(geometry.pages - 1 - table_.size());
    }
  }

  static bool Fits(const plan::Geometry& geometry) {
    int64_t bytes = 0;
    for (const int64_t region : geometry.region_bytes) bytes += region;
    for (const plan::Plane& plane : geometry.planes) {
      bytes += std::min(plane.heads() * plane.dim(), kMaxRunBytes) *
               geometry.page_size;
    }
    return bytes <= kMaxRunBytes;
  }

  plan::Pages pages() const { return {regions_, table_.data()}; }

  void Fill() {
    for (size_t i = 0; i < regions_.size(); ++i) {
      for (uint32_t at = 0; at < geometry_.region_bytes[i]; ++at) {
        regions_[i][at] = static_cast<std::byte>(at * 2654435761U >> 24);
      }
    }
  }

  bool operator==(const Memory& other) const {
    for (size_t i = 0; i < regions_.size(); ++i) {
      const size_t bytes = geometry_.region_bytes[i];
      if (std::memcmp(regions_[i], other.regions_[i], bytes) != 0) return false;
    }
    return true;
  }

 private:
  const plan::Geometry& geometry_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::vector<std::byte*> regions_;
  std::vector<int32_t> table_;
};

void MoveBothWays(Input& input, const plan::Share& share) {
  const plan::PlanPtr& plan = share.plan;
  const plan::Geometry& source = *plan->source;
  const plan::Geometry& destination = *plan->destination;
  const int64_t begin = share.tokens.begin;
  const int64_t end = share.tokens.end;
  Memory from(source, end);
  from.Fill();
  const Memory direct(destination, end);
  const Memory streamed(destination, end);
  const plan::Walk walk(plan, share.tokens);
  plan::Copies copies;
  const plan::Eraser eraser(plan->destination);
  eraser.Around(0, begin, end, direct.pages(), copies);
  walk.Direct({0, walk.size()}, from.pages(), direct.pages(), copies);
  kernels::RunOnCpu(copies, input.Flag() ? kernels::Stores::kStreaming
                                         : kernels::Stores::kCached);
  for (plan::Slice slice; slice.to < walk.size();) {
    const int64_t limit =
        input.Flag() ? slice.to + 1 + input.Below(8) : INT_MAX;
    slice =
        walk.Cut(slice.to, std::min(limit, walk.size()), plan::kMaxStepBytes);
    Require(slice.to > slice.from && walk.Bytes(slice) <= plan::kMaxStepBytes,
            "a cut makes progress, within its limit");
    std::vector<std::byte> wire(walk.Bytes(slice));
    copies.clear();
    walk.Pack(slice, from.pages(), wire.data(), copies);
    walk.Unpack(slice, wire.data(), streamed.pages(), copies);
    kernels::RunOnCpu(copies, kernels::Stores::kCached);
  }
  Require(direct == streamed, "a stream moves what a read in place does");
}

bool RunPlanner(std::string_view bytes) {
  Input input(bytes);
  const int64_t dim = input.Among(kDims);
  const GeometryPtr source = ReadPool(input, dim);
  const GeometryPtr destination = ReadPool(input, dim);
  // One of the two is always the agent's own, in real memory.
  if (source == nullptr || destination == nullptr ||
      !(Memory::Fits(*source) || Memory::Fits(*destination))) {
    return false;
  }
  const auto plan = plan::MakePlan(source, destination);
  CheckShowable(plan.status());
  if (!plan.ok()) return false;
  plan::Selection wanted = (*plan)->selection;
  for (plan::Heads& heads : wanted) {
    const int cut = input.Below(4);
    heads = plan::Intersect(
        heads, {heads.first + cut - (cut == 3 ? 4 : 0), heads.count});
  }
  int64_t most = 9;
  for (const GeometryPtr& pool : {source, destination}) {
    if (pool->planes.empty()) continue;  // It has no pages to run out of.
    most = std::min(most, pool->pages * pool->page_size);
  }
  const int64_t end = most - input.Below(most);
  const plan::Holding holding{*plan};
  const auto shares =
      plan::Cover(*destination, wanted,
                  {input.Below(end), end, (*plan)->tokens}, {&holding, 1}, 0);
  // Only shards whose pattern is too long to work out are refused.
  Require(shares.ok() || (*plan)->tokens.period() > 1000,
          "a plan covers any part of its own selection");
  if (!shares.ok() || shares->empty() || !Memory::Fits(*source) ||
      !Memory::Fits(*destination) || !plan::CheckNoOverlap(*destination).ok()) {
    return false;
  }
  MoveBothWays(input, shares->front());
  return true;
}

std::vector<std::string> PlannerSeeds() {
  std::vector<std::string> seeds(kDims.size(), std::string(60, 0));
  for (size_t dim = 0; dim < seeds.size(); ++dim) seeds[dim][0] = dim;
  return seeds;
}

}  // namespace

const Target kPlanner = {"planner", RunPlanner, PlannerSeeds};

}  // namespace kvferry::fuzz
