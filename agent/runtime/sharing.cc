#include "agent/runtime/sharing.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/device/shared_memory.h"
#include "kvferry/memory.h"

namespace kvferry {

using device::SharedMemory;

absl::StatusOr<Memory> Allocate(size_t bytes) {
  if (bytes == 0) return Invalid("cannot allocate 0 bytes");
  std::string error;
  const auto memory = SharedMemory::Create(bytes, error);
  if (memory == nullptr) return Exhausted(error);
  return Memory{memory->bytes(), memory};
}

namespace runtime {

v1::Memory ShareMemory(const core::Pool& pool,
                       std::vector<std::shared_ptr<const void>>& owners) {
  v1::Memory message;
  std::vector<std::shared_ptr<const SharedMemory>> segments;
  for (size_t i = 0; i < pool.regions.size(); ++i) {
    const auto memory = SharedMemory::Find(
        {pool.regions[i], static_cast<size_t>(pool.geometry->region_bytes[i])});
    if (memory == nullptr) return {};
    // Regions are in order of address, so those of one segment are together.
    if (segments.empty() || segments.back() != memory) {
      segments.push_back(memory);
      const SharedMemory::Handle handle = memory->handle();
      v1::Memory::Segment& segment = *message.add_segments();
      segment.set_pid(handle.pid);
      segment.set_fd(handle.fd);
      segment.set_name(handle.name);
    }
    v1::Memory::Region& region = *message.add_regions();
    region.set_segment(segments.size() - 1);
    region.set_offset(pool.regions[i] - memory->bytes().data());
  }
  owners.insert(owners.end(), segments.begin(), segments.end());
  return message;
}

absl::StatusOr<std::shared_ptr<const core::Mapping>> MapMemory(
    const plan::Geometry& geometry, const v1::Memory& memory) {
  const absl::Status misfit = Refused("its memory does not fit its geometry");
  if (memory.regions_size() != geometry.region_bytes.size() ||
      memory.segments_size() > memory.regions_size()) {
    return misfit;
  }
  auto mapping = std::make_shared<core::Mapping>();
  mapping->transport = "shm";
  std::vector<std::span<std::byte>> segments;
  for (const v1::Memory::Segment& segment : memory.segments()) {
    std::string error;
    auto mapped =
        SharedMemory::Map({segment.pid(), segment.fd(), segment.name()}, error);
    if (mapped == nullptr) return Refused(error);
    segments.push_back(mapped->bytes());
    mapping->owners.push_back(std::move(mapped));
  }
  for (const v1::Memory::Region& region : memory.regions()) {
    if (region.segment() >= segments.size()) return misfit;
    const std::span<std::byte> segment = segments[region.segment()];
    const int64_t bytes = geometry.region_bytes[mapping->regions.size()];
    if (region.offset() < 0 ||
        region.offset() > static_cast<int64_t>(segment.size()) - bytes) {
      return misfit;
    }
    mapping->regions.push_back(segment.data() + region.offset());
  }
  return mapping;
}

}  // namespace runtime
}  // namespace kvferry
