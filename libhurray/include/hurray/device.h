// Where a buffer lives, and the handle that declares it in a descriptor.
#ifndef HURRAY_DEVICE_H_
#define HURRAY_DEVICE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hurray {

// Wire tags. 0xF0 to 0xFE are private devices.
enum class DeviceKind : uint8_t {
  kCpu,
  kCuda,
  kRocm,
  kMetal,
  kVulkan,
  kWebGpu,
  kHexagon,
  kLevelZero,
  kOpenCl,
};

enum class MemoryClass : uint8_t { kStandard, kHostPinned, kUnified, kPeer };

enum class SyncMode : uint8_t { kProducerSynced, kEvent, kConsumerStream };

// Declares a buffer. Its address and the device's ordinal travel apart.
struct BufferHandle {
  uint64_t byte_size = 0;
  // A power of two, at least 64 unless the buffer is empty. Writers owe 4096
  // for GPU, shared and RDMA memory.
  uint32_t alignment = 64;
  DeviceKind device = DeviceKind::kCpu;
  SyncMode sync_mode = SyncMode::kProducerSynced;
  MemoryClass memory_class = MemoryClass::kStandard;

  bool operator==(const BufferHandle&) const = default;
};

// One device of this machine.
struct Device {
  DeviceKind kind = DeviceKind::kCpu;
  int32_t id = 0;
  MemoryClass memory_class = MemoryClass::kStandard;

  bool operator==(const Device&) const = default;
};

// Lower-case names such as "cuda", "level_zero" and "host_pinned".
std::string_view Name(DeviceKind kind);
std::string_view Name(MemoryClass memory_class);

// Whether the format allows the pair.
bool Supports(DeviceKind kind, MemoryClass memory_class);

// Parses "cpu" or "cuda:1" and a memory class, in any letter case.
absl::StatusOr<Device> ParseDevice(std::string_view text,
                                   std::string_view memory_class = "standard");

// "cuda:0", or plain "cpu".
std::string ToString(const Device& device);

// Whether the CPU can read and write the device's memory directly.
bool IsHostAccessible(const Device& device);

}  // namespace hurray

#endif  // HURRAY_DEVICE_H_
