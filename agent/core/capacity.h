// How many pages an agent's pools have.
#ifndef KVFERRY_AGENT_CORE_CAPACITY_H_
#define KVFERRY_AGENT_CORE_CAPACITY_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "agent/core/pool.h"

namespace kvferry::core {

// An engine's cache groups are pools that take their pages from one memory.
// Pools whose first layers start at the same byte count as the largest of
// them.
class Capacity {
 public:
  void Add(const Pool& pool) {
    std::multiset<int64_t>& sharers = by_start_[StartOf(pool)];
    pages_ -= Largest(sharers);
    sharers.insert(pool.geometry->pages);
    pages_ += Largest(sharers);
  }

  void Remove(const Pool& pool) {
    const auto entry = by_start_.find(StartOf(pool));
    std::multiset<int64_t>& sharers = entry->second;
    pages_ -= Largest(sharers);
    sharers.erase(sharers.find(pool.geometry->pages));
    pages_ += Largest(sharers);
    if (sharers.empty()) by_start_.erase(entry);
  }

  int64_t pages() const { return pages_; }

 private:
  // A sidecar maps each pool anew, so shared memory goes by name and offset.
  using Start = std::pair<std::string, intptr_t>;

  static Start StartOf(const Pool& pool) {
    if (pool.regions.empty()) return {"", pool.id()};
    const plan::Plane& first = pool.geometry->planes.front();
    if (pool.memory.segments().empty()) {
      return {"", reinterpret_cast<intptr_t>(pool.regions[first.region]) +
                      first.offset};
    }
    const v1::Memory::Region& region = pool.memory.regions(first.region);
    const v1::Memory::Segment& segment = pool.memory.segments(region.segment());
    return {segment.name() + segment.cuda_handle(),
            region.offset() + first.offset};
  }

  static int64_t Largest(const std::multiset<int64_t>& pages) {
    return pages.empty() ? 0 : *pages.rbegin();
  }

  std::map<Start, std::multiset<int64_t>> by_start_;
  int64_t pages_ = 0;
};

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_CAPACITY_H_
