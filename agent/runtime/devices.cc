#include "agent/runtime/devices.h"

#include "agent/base/status.h"

namespace kvferry::runtime {
namespace {

auto& StandIn() {
  static std::function<std::shared_ptr<device::Device>(int)> open;
  return open;
}

}  // namespace

absl::StatusOr<std::shared_ptr<device::Device>> OpenGpu(int ordinal) {
  if (StandIn()) return StandIn()(ordinal);
  return absl::UnimplementedError("this build takes no pools in GPU memory");
}

void SetGpuForTesting(
    std::function<std::shared_ptr<device::Device>(int)> open) {
  StandIn() = std::move(open);
}

}  // namespace kvferry::runtime
