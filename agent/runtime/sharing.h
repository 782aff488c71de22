// Lets a puller on this host address a source's pool.
#ifndef KVFERRY_AGENT_RUNTIME_SHARING_H_
#define KVFERRY_AGENT_RUNTIME_SHARING_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/core/pull.h"

namespace kvferry::runtime {

// Empty unless all of the pool lies in memory from Allocate. Adds that memory
// to `owners`.
v1::Memory ShareMemory(const core::Pool& pool,
                       std::vector<std::shared_ptr<const void>>& owners);

// Checks that every region of the geometry lies inside what was mapped.
absl::StatusOr<std::shared_ptr<const core::Mapping>> MapMemory(
    const plan::Geometry& geometry, const v1::Memory& memory);

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_SHARING_H_
