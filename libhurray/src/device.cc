#include "hurray/device.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/numbers.h"
#include "src/text.h"

namespace hurray {
namespace {

using internal::Invalid;
using internal::Quote;

constexpr std::string_view kKinds[] = {"cpu",     "cuda",       "rocm",
                                       "metal",   "vulkan",     "webgpu",
                                       "hexagon", "level_zero", "opencl"};
constexpr std::string_view kClasses[] = {"standard", "host_pinned", "unified",
                                         "peer"};

bool IsPrivate(DeviceKind kind) {
  const auto tag = static_cast<uint8_t>(kind);
  return tag >= 0xF0 && tag <= 0xFE;
}

absl::StatusOr<uint8_t> Find(absl::Span<const std::string_view> names,
                             const char* what, std::string_view name) {
  const auto* found =
      std::find(names.begin(), names.end(), internal::Canonical(name));
  if (found != names.end()) return found - names.begin();
  std::string known;
  for (std::string_view each : names) {
    known.append(known.empty() ? "" : ", ").append(each);
  }
  return Invalid("unknown ", what, " ", Quote(name), "; use one of ", known);
}

}  // namespace

std::string_view Name(DeviceKind kind) {
  const auto tag = static_cast<size_t>(kind);
  if (tag < std::size(kKinds)) return kKinds[tag];
  return IsPrivate(kind) ? "private" : "unknown";
}

std::string_view Name(MemoryClass memory_class) {
  const auto tag = static_cast<size_t>(memory_class);
  return tag < std::size(kClasses) ? kClasses[tag] : "unknown";
}

bool Supports(DeviceKind kind, MemoryClass memory_class) {
  using enum DeviceKind;
  if (kind > kOpenCl && !IsPrivate(kind)) return false;
  switch (memory_class) {
    case MemoryClass::kStandard:
      return true;
    case MemoryClass::kHostPinned:
    case MemoryClass::kUnified:
      return kind != kWebGpu && !IsPrivate(kind);
    case MemoryClass::kPeer:
      return kind == kCuda || kind == kRocm || kind == kVulkan ||
             kind == kLevelZero;
  }
  return false;
}

absl::StatusOr<Device> ParseDevice(std::string_view text,
                                   std::string_view memory_class) {
  const size_t colon = text.find(':');
  const auto kind = Find(kKinds, "device", text.substr(0, colon));
  if (!kind.ok()) return kind.status();
  const auto access = Find(kClasses, "memory class", memory_class);
  if (!access.ok()) return access.status();
  Device device{DeviceKind{*kind}, 0, MemoryClass{*access}};
  if (colon != std::string_view::npos &&
      (!absl::SimpleAtoi(internal::AbslView(text.substr(colon + 1)),
                         &device.id) ||
       device.id < 0)) {
    return Invalid("device ", Quote(text),
                   " needs a number from 0 up after the colon, as in cuda:0");
  }
  if (!Supports(device.kind, device.memory_class)) {
    return Invalid(Name(device.kind), " has no ", Name(device.memory_class),
                   " memory");
  }
  return device;
}

std::string ToString(const Device& device) {
  if (device.kind == DeviceKind::kCpu && device.id == 0) return "cpu";
  return internal::Cat(Name(device.kind), ":", device.id);
}

bool IsHostAccessible(const Device& device) {
  return device.kind == DeviceKind::kCpu ||
         device.memory_class == MemoryClass::kHostPinned ||
         device.memory_class == MemoryClass::kUnified;
}

}  // namespace hurray
