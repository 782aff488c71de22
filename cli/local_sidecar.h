// Finds the sidecar on this host, for the commands that serve or ask it.
#ifndef KVFERRY_CLI_LOCAL_SIDECAR_H_
#define KVFERRY_CLI_LOCAL_SIDECAR_H_

#include <string>

#include "absl/status/statusor.h"
#include "agent/config/config.h"

namespace kvferry::cli {

absl::Status NeedSocket(const std::string& socket);

// The settings in `file`, or else an engine's. Their socket is `socket` where
// that is given, and may be empty.
absl::StatusOr<config::Config> FindSidecar(const std::string& socket,
                                           const std::string& file);

// What the sidecar at the socket says of itself.
struct SidecarState {
  std::string listen_address;
  Stats stats;
};
absl::StatusOr<SidecarState> AskSidecar(const std::string& socket);

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_LOCAL_SIDECAR_H_
