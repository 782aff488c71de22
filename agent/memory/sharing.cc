#include "agent/memory/sharing.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "agent/base/status.h"
#include "agent/memory/gpus.h"
#include "kvferry/memory.h"

namespace kvferry {

using memory::SharedMemory;

absl::StatusOr<Memory> Allocate(size_t bytes) {
  if (bytes == 0) return Invalid("cannot allocate 0 bytes");
  std::string error;
  const auto memory = SharedMemory::Create(bytes, error);
  if (memory == nullptr) return Exhausted(error);
  return Memory{memory->bytes(), memory};
}

namespace memory {
namespace {

// One allocation, in this process.
struct Segment {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
};

absl::StatusOr<Segment> ShareOnHost(std::span<std::byte> bytes,
                                    v1::Memory::Segment& message) {
  const auto memory = SharedMemory::Find(bytes);
  if (memory == nullptr) return Refused("it is not built on kvferry.allocate");
  const SharedMemory::Handle handle = memory->handle();
  message.set_pid(handle.pid);
  message.set_fd(handle.fd);
  message.set_name(handle.name);
  return Segment{memory->bytes(), memory};
}

absl::StatusOr<Segment> ShareOnGpu(int ordinal, std::span<std::byte> bytes,
                                   v1::Memory::Segment& message) {
  const auto shared = Gpus::Get().share(ordinal, bytes.data(), bytes.size());
  const auto uuid = Gpus::Get().uuid(ordinal);
  if (!shared.ok() || !uuid.ok()) return Refused(shared.error, uuid.error);
  const device::CudaExport& whole = shared.value;
  if (bytes.data() + bytes.size() > whole.base + whole.size) {
    return Refused("one of its views spans two allocations");
  }
  message.set_cuda_handle(whole.handle);
  message.set_cuda_bytes(whole.size);
  message.set_gpu(uuid.value);
  message.set_cuda_files(whole.kind == device::CudaExport::Kind::kFiles);
  message.set_cuda_fabric(whole.kind == device::CudaExport::Kind::kFabric);
  return Segment{{const_cast<std::byte*>(whole.base), whole.size}, whole.owner};
}

absl::StatusOr<File> OpenOnHost(const v1::Memory::Segment& message,
                                Access access) {
  std::string error;
  File file = SharedMemory::Open({message.pid(), message.fd(), message.name()},
                                 access, error);
  if (!file.open()) return Refused(error);
  return file;
}

absl::StatusOr<Segment> MapOnHost(const v1::Memory::Segment& message, File file,
                                  Access access) {
  std::string error;
  const auto memory =
      SharedMemory::Map(std::move(file), message.name(), access, error);
  if (memory == nullptr) return Refused(error);
  return Segment{memory->bytes(), memory};
}

absl::StatusOr<Segment> MapOnGpu(int ordinal,
                                 const v1::Memory::Segment& message) {
  const auto mapped =
      Gpus::Get().map(ordinal, message.cuda_handle(), message.cuda_bytes());
  if (!mapped.ok()) return Refused(mapped.error);
  return Segment{{mapped.value.get(), message.cuda_bytes()}, mapped.value};
}

absl::StatusOr<int> FindGpu(const std::string& wanted) {
  for (int ordinal = 0;; ++ordinal) {
    const auto uuid = Gpus::Get().uuid(ordinal);
    if (!uuid.ok()) {
      return Refused("its GPU ", Quoted(wanted),
                     " is not visible here; check CUDA_VISIBLE_DEVICES");
    }
    if (uuid.value == wanted) return ordinal;
  }
}

absl::StatusOr<MappingPtr> MapSegments(
    const Footprint& footprint, const v1::Memory& memory, int ordinal,
    absl::FunctionRef<absl::StatusOr<Segment>(int)> on_host) {
  absl::Status misfit = Refused("its memory does not fit its geometry");
  if (memory.regions_size() != footprint.used.size() ||
      memory.segments_size() > memory.regions_size() ||
      memory.segments().empty()) {
    return misfit;
  }
  const bool host = footprint.kind == Location::Kind::kHost;
  if (!host && ordinal == kSameGpu) {
    KVFERRY_ASSIGN_OR_RETURN(ordinal, FindGpu(memory.segments(0).gpu()));
  }
  auto mapping = std::make_shared<Mapping>();
  mapping->location = {footprint.kind, host ? 0 : ordinal};
  mapping->memory = memory;
  std::vector<std::span<std::byte>> segments;
  for (const v1::Memory::Segment& message : memory.segments()) {
    KVFERRY_ASSIGN_OR_RETURN(Segment segment, host
                                                  ? on_host(segments.size())
                                                  : MapOnGpu(ordinal, message));
    segments.push_back(segment.bytes);
    mapping->owners.push_back(std::move(segment.owner));
  }
  for (const plan::Extent& used : footprint.used) {
    const v1::Memory::Region& region = memory.regions(mapping->regions.size());
    if (region.segment() >= segments.size()) return misfit;
    const std::span<std::byte> segment = segments[region.segment()];
    if (region.offset() < -used.begin ||
        region.offset() > static_cast<int64_t>(segment.size()) - used.end) {
      return misfit;
    }
    mapping->regions.push_back(segment.data() + region.offset());
  }
  return mapping;
}

}  // namespace

Footprint Footprint::Of(const plan::Geometry& geometry) {
  std::vector<plan::Extent> used;
  used.reserve(geometry.region_bytes.size());
  for (const int64_t bytes : geometry.region_bytes)
    used.push_back({bytes, bytes});
  for (const plan::Plane& plane : geometry.planes) {
    int64_t& begin = used[plane.region].begin;
    begin = std::min(begin, plane.offset + plane.Reach().begin);
  }
  return {geometry.memory, std::move(used)};
}

Transport MappingTransport(Location::Kind memory) {
  return memory == Location::Kind::kHost ? Transport::kShm
                                         : Transport::kCudaIpc;
}

absl::StatusOr<v1::Memory> ShareMemory(
    const core::Pool& pool, std::vector<std::shared_ptr<const void>>& owners) {
  const Location& location = pool.location;
  v1::Memory message;
  Segment segment;
  const std::vector<plan::Extent> used = Footprint::Of(*pool.geometry).used;
  for (size_t i = 0; i < used.size(); ++i) {
    const std::span bytes(pool.regions[i] + used[i].begin,
                          pool.regions[i] + used[i].end);
    // The regions of one segment are together. In a sidecar the segments
    // themselves are in no order of address.
    if (i == 0 || bytes.data() < segment.bytes.data() ||
        bytes.data() + bytes.size() >
            segment.bytes.data() + segment.bytes.size()) {
      v1::Memory::Segment& added = *message.add_segments();
      KVFERRY_ASSIGN_OR_RETURN(
          segment, location.kind == Location::Kind::kHost
                       ? ShareOnHost(bytes, added)
                       : ShareOnGpu(location.ordinal, bytes, added));
      owners.push_back(segment.owner);
    }
    v1::Memory::Region& region = *message.add_regions();
    region.set_segment(message.segments_size() - 1);
    region.set_offset(pool.regions[i] - segment.bytes.data());
  }
  return message;
}

absl::StatusOr<Buffer> AllocateBuffer(device::Device& device,
                                      const Location& location, bool pinned,
                                      size_t bytes) {
  Buffer buffer{.location = pinned ? Location() : location};
  const bool host = location.kind == Location::Kind::kHost;
  if (host) {
    KVFERRY_ASSIGN_OR_RETURN(const Memory memory, Allocate(bytes));
    buffer.bytes = memory.bytes;
    buffer.owner = memory.owner;
  } else {
    const std::shared_ptr<std::byte> memory =
        pinned ? device.AllocateStaging(bytes) : device.AllocateOwn(bytes);
    if (memory == nullptr)
      return Exhausted("cannot allocate ", bytes >> 20, " MiB of ",
                       pinned ? "pinned" : "GPU", " memory");
    buffer.bytes = {memory.get(), bytes};
    buffer.owner = memory;
  }
  if (pinned) return buffer;
  v1::Memory shared;
  v1::Memory::Segment& message = *shared.add_segments();
  const auto segment =
      host ? ShareOnHost(buffer.bytes, message)
           : ShareOnGpu(location.ordinal, buffer.bytes, message);
  if (!segment.ok()) return buffer;
  shared.add_regions()->set_offset(buffer.bytes.data() - segment->bytes.data());
  buffer.shared = std::move(shared);
  return buffer;
}

absl::StatusOr<MappingPtr> MapMemory(const Footprint& footprint,
                                     const v1::Memory& memory, int ordinal) {
  return MapSegments(
      footprint, memory, ordinal, [&](int index) -> absl::StatusOr<Segment> {
        const v1::Memory::Segment& segment = memory.segments(index);
        KVFERRY_ASSIGN_OR_RETURN(File file,
                                 OpenOnHost(segment, Access::kReader));
        return MapOnHost(segment, std::move(file), Access::kReader);
      });
}

absl::StatusOr<std::vector<File>> OpenMemory(const v1::Memory& memory,
                                             Access access) {
  std::vector<File> files;
  for (const v1::Memory::Segment& segment : memory.segments()) {
    if (!segment.cuda_handle().empty()) continue;
    KVFERRY_ASSIGN_OR_RETURN(files.emplace_back(), OpenOnHost(segment, access));
  }
  return files;
}

absl::StatusOr<MappingPtr> AdoptMemory(const plan::Geometry& geometry,
                                       const v1::Memory& memory,
                                       std::vector<File> files, Access access) {
  return MapSegments(Footprint::Of(geometry), memory, kSameGpu,
                     [&](int index) -> absl::StatusOr<Segment> {
                       if (files.size() != memory.segments_size()) {
                         return Exhausted("only ", files.size(), " of its ",
                                          memory.segments_size(),
                                          " files arrived; check `ulimit -n`");
                       }
                       return MapOnHost(memory.segments(index),
                                        std::move(files[index]), access);
                     });
}

}  // namespace memory
}  // namespace kvferry
