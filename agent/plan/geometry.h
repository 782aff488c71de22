// What a pool looks like, without its addresses: all that planning needs.
#ifndef KVFERRY_AGENT_PLAN_GEOMETRY_H_
#define KVFERRY_AGENT_PLAN_GEOMETRY_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/base/words.h"
#include "agent/plan/element.h"
#include "agent/plan/tokens.h"
#include "kernels/layout.h"
#include "kvferry/view.h"

namespace kvferry::plan {

inline constexpr int64_t kMaxParts = 16;
inline constexpr int64_t kMaxPlanes = 4096;  // Layers times parts.
inline constexpr int64_t kMaxLayerNumber = 1 << 20;
inline constexpr int64_t kMaxHeads = 1 << 20;
inline constexpr int64_t kMaxPages = INT32_MAX;
inline constexpr int64_t kMaxTokenBytes = int64_t{1} << 31;  // All planes.
inline constexpr int64_t kMaxRegionBytes = int64_t{1} << 48;
inline constexpr size_t kMaxTextBytes = 1024;  // A model, tag or name.

// A half-open range of byte offsets.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;
};

// One layer of one part.
struct Plane {
  int part = 0;   // Index into Geometry::parts.
  int layer = 0;  // Its number in the model.
  Element element;
  // The view as registered: [page, slot, head, dim / x, x], strides in bytes.
  // With four axes, the fifth has extent 1.
  int axes = 4;
  std::array<int64_t, 5> shape = {1, 1, 1, 1, 1};
  std::array<int64_t, 5> strides = {};
  int64_t first_head = 0;
  int64_t total_heads = 0;
  // Element zero lies `offset` bytes into this region of the pool's memory.
  int region = 0;
  int64_t offset = 0;
  std::vector<float> scales;  // Empty, or one per head.

  int64_t heads() const { return shape[2]; }
  int64_t dim() const { return shape[3] * shape[4]; }
  float scale(int64_t head) const { return scales.empty() ? 1 : scales[head]; }

  // The bytes that the view reaches, relative to element zero.
  Extent Reach() const;

  // One canonical form for all ways to write the same view: a needless split
  // is undone, and an axis of extent 1 has stride 0.
  kernels::Layout Layout() const;
};

// Views that share bytes share a region, so that offsets show how parts are
// interleaved.
struct Geometry {
  std::string model;
  Location::Kind memory = Location::Kind::kHost;
  std::vector<std::string> parts;  // Sorted.
  std::vector<Plane> planes;       // Sorted by layer, then part.
  std::vector<int64_t> region_bytes;
  bool whole = false;  // No part has a shard, so it claims to be the model.
  bool plain = false;  // Its owner knows only the plain order of bytes.
  TokenShard tokens;

  // Set by Finish.
  std::vector<int> layers;  // Sorted.
  int64_t pages = 0;
  int64_t page_size = 1;

  // The entries of a block table that hold its share of the tokens [begin,
  // end).
  Slice EntriesFor(int64_t begin, int64_t end) const;

  // Such as `part "key", layer 3`.
  std::string Name(const Plane& plane) const;
};

// Checks one view alone. After it, arithmetic on the plane cannot overflow.
absl::Status CheckPlane(const Geometry& geometry, const Plane& plane);

// Sorts the planes, checks everything, and sets the derived fields. The parts
// must be sorted already. Geometry from a peer goes through this too.
absl::Status Finish(Geometry& geometry);

// Refuses a model, tag or name of more than kMaxTextBytes.
absl::Status CheckText(std::string_view what, std::string_view text);

}  // namespace kvferry::plan

#endif  // KVFERRY_AGENT_PLAN_GEOMETRY_H_
