// Host memory, copied by a few threads.
#ifndef KVFERRY_AGENT_DEVICE_HOST_DEVICE_H_
#define KVFERRY_AGENT_DEVICE_HOST_DEVICE_H_

#include <memory>

#include "agent/device/device.h"

namespace kvferry::device {

// Submissions take turns on all the threads, a short piece at a time, so a
// small one never waits long for a large one. The threads sleep when idle.
std::unique_ptr<Device> CreateHostDevice(int threads);

}  // namespace kvferry::device

#endif  // KVFERRY_AGENT_DEVICE_HOST_DEVICE_H_
