// What both ends of the sidecar's protocol share.
#ifndef KVFERRY_AGENT_SIDECAR_WIRE_H_
#define KVFERRY_AGENT_SIDECAR_WIRE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "agent/base/clock.h"
#include "agent/sidecar/channel.h"
#include "kvferry/v1/sidecar.pb.h"

namespace kvferry::sidecar {

namespace wire = v1::sidecar;

inline constexpr uint32_t kProtocolVersion = 1;

void SetError(const absl::Status& status, v1::Error& error);
absl::Status StatusOf(const v1::Error& error);

// On this process's monotonic clock.
int64_t Nanoseconds(Time time = SteadyClock().Now());

// This process's pidfd, or nothing.
Files Identity();

}  // namespace kvferry::sidecar

#endif  // KVFERRY_AGENT_SIDECAR_WIRE_H_
