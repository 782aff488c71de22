// Where an agent gets its GPUs.
#ifndef KVFERRY_AGENT_RUNTIME_DEVICES_H_
#define KVFERRY_AGENT_RUNTIME_DEVICES_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "agent/device/device.h"

namespace kvferry::runtime {

absl::StatusOr<std::shared_ptr<device::Device>> OpenGpu(int ordinal);

// Puts another device in CUDA's place. Call it before any agent starts.
void SetGpuForTesting(std::function<std::shared_ptr<device::Device>(int)> open);

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_DEVICES_H_
