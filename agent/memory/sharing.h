// Lets a puller on this host address a source's pool: host memory from
// Allocate, or GPU memory over CUDA IPC.
#ifndef KVFERRY_AGENT_MEMORY_SHARING_H_
#define KVFERRY_AGENT_MEMORY_SHARING_H_

#include <memory>
#include <vector>

#include <optional>
#include "absl/status/statusor.h"
#include "agent/base/transports.h"
#include "agent/core/pool.h"
#include "agent/device/device.h"
#include "agent/memory/mapping.h"
#include "agent/memory/shared_memory.h"

namespace kvferry::memory {

// For a reader's ordinal: the GPU that holds the memory.
inline constexpr int kSameGpu = -1;

// The transport that maps this kind of memory.
Transport MappingTransport(Location::Kind memory);

// Fails unless all of the pool can be shared. Adds what must stay alive for
// that to `owners`.
absl::StatusOr<v1::Memory> ShareMemory(
    const core::Pool& pool, std::vector<std::shared_ptr<const void>>& owners);

// Memory of this agent's own.
struct Buffer {
  std::span<std::byte> bytes;
  Location location;
  std::optional<v1::Memory> shared;  // Where a peer can map it.
  std::shared_ptr<const void> owner;
};

// Where the device's pools lie, or with `pinned` in host memory that it
// reaches.
absl::StatusOr<Buffer> AllocateBuffer(device::Device& device,
                                      const Location& location, bool pinned,
                                      size_t bytes);

// Checks that the footprint lies inside what was mapped. GPU
// memory is mapped for the GPU with this ordinal.
absl::StatusOr<MappingPtr> MapMemory(const Footprint& footprint,
                                     const v1::Memory& memory, int ordinal);

// The same in two steps, between an engine and its sidecar, which need share no
// user or PID namespace: one opens the files of host memory, and passes them.
absl::StatusOr<std::vector<File>> OpenMemory(const v1::Memory& memory,
                                             Access access);
absl::StatusOr<MappingPtr> AdoptMemory(const plan::Geometry& geometry,
                                       const v1::Memory& memory,
                                       std::vector<File> files, Access access);

}  // namespace kvferry::memory

#endif  // KVFERRY_AGENT_MEMORY_SHARING_H_
