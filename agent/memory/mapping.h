// Another process's pool, as this one can address it.
#ifndef KVFERRY_AGENT_MEMORY_MAPPING_H_
#define KVFERRY_AGENT_MEMORY_MAPPING_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "agent/plan/geometry.h"
#include "kvferry/v1/agent.pb.h"
#include "kvferry/view.h"

namespace kvferry::memory {

// The bytes of each region that are used. A pool's region starts on a page,
// which may be before its allocation does.
struct Footprint {
  static Footprint Of(const plan::Geometry& geometry);

  Location::Kind kind = Location::Kind::kHost;
  std::vector<plan::Extent> used;
};

struct Mapping {
  std::vector<std::byte*> regions;
  Location location;
  std::vector<std::shared_ptr<const void>> owners;
  v1::Memory memory;  // What was mapped.
};

using MappingPtr = std::shared_ptr<const Mapping>;

}  // namespace kvferry::memory

#endif  // KVFERRY_AGENT_MEMORY_MAPPING_H_
