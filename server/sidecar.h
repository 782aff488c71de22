// An agent that serves engines over a Unix socket.
#ifndef KVFERRY_SERVER_SIDECAR_H_
#define KVFERRY_SERVER_SIDECAR_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/config/config.h"

namespace kvferry::server {

// Serves until the descriptor `stop` has something to read, such as a signalfd,
// and then drains. A second read from it cuts the drain short.
absl::Status Serve(const config::Config& config, int stop);

// Has the sidecar at `socket` drain. False if `timeout` passes first.
absl::StatusOr<bool> Drain(const std::string& socket, absl::Duration timeout);

}  // namespace kvferry::server

#endif  // KVFERRY_SERVER_SIDECAR_H_
