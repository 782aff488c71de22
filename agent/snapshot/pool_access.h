// A pool, as saving and loading see it.
#ifndef KVFERRY_AGENT_SNAPSHOT_POOL_ACCESS_H_
#define KVFERRY_AGENT_SNAPSHOT_POOL_ACCESS_H_

#include <cstddef>
#include <future>
#include <memory>
#include <span>
#include <string>

#include "agent/base/device_status.h"
#include "agent/base/status.h"
#include "agent/device/device.h"
#include "agent/plan/eraser.h"
#include "agent/plan/offered_slots.h"

namespace kvferry::snapshot {

// Calls start(done), and blocks until the device has called `done`.
template <typename Start>
absl::Status Await(const Start& start) {
  const auto ended = std::make_shared<std::promise<std::string>>();
  start([ended](std::string error) { ended->set_value(std::move(error)); });
  return DeviceStatus(ended->get_future().get());
}

struct PoolAccess {
  absl::Status Run(std::span<const kernels::Copy> copies,
                   kernels::Stores stores) const {
    return Await([&](device::Done done) {
      device.Submit(copies, stores, std::move(done));
    });
  }

  absl::StatusOr<std::shared_ptr<std::byte>> Staging(size_t bytes) const {
    if (auto staging = device.AllocateStaging(bytes)) return staging;
    return Exhausted("cannot allocate ", bytes, " bytes for staging");
  }

  std::shared_ptr<const plan::Geometry> geometry;
  std::span<std::byte* const> regions;
  const plan::Eraser& eraser;
  const plan::OfferedSlots& offered;
  device::Device& device;
  int rank;
  int ranks;
  int threads;  // For checking digests.
};

}  // namespace kvferry::snapshot

#endif  // KVFERRY_AGENT_SNAPSHOT_POOL_ACCESS_H_
