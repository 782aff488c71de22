// Devices report errors as plain text, since they build without Abseil.
#ifndef KVFERRY_AGENT_BASE_DEVICE_STATUS_H_
#define KVFERRY_AGENT_BASE_DEVICE_STATUS_H_

#include <string>

#include "agent/base/status.h"

namespace kvferry {

// `error` is empty on success.
inline absl::Status DeviceStatus(const std::string& error) {
  if (error.empty()) return absl::OkStatus();
  return absl::InternalError(Cat("the device failed: ", error));
}

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_DEVICE_STATUS_H_
