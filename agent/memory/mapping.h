// Another process's pool, as this one can address it.
#ifndef KVFERRY_AGENT_MEMORY_MAPPING_H_
#define KVFERRY_AGENT_MEMORY_MAPPING_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "kvferry/v1/agent.pb.h"
#include "kvferry/view.h"

namespace kvferry::memory {

struct Mapping {
  std::vector<std::byte*> regions;
  Location location;
  std::vector<std::shared_ptr<const void>> owners;
  v1::Memory memory;  // What was mapped.
};

using MappingPtr = std::shared_ptr<const Mapping>;

}  // namespace kvferry::memory

#endif  // KVFERRY_AGENT_MEMORY_MAPPING_H_
