#include "cli/local_sidecar.h"

#include "agent/base/status.h"
#include "agent/sidecar/socket.h"

namespace kvferry::cli {

absl::Status NeedSocket(const std::string& socket) {
  if (!socket.empty()) return absl::OkStatus();
  return Invalid("name the socket, as in --socket /run/kvferry/agent.sock");
}

absl::StatusOr<config::Config> FindSidecar(const std::string& socket,
                                           const std::string& file) {
  if (!socket.empty() && file.empty()) return config::Config{.socket = socket};
  KVFERRY_ASSIGN_OR_RETURN(
      config::Config config,
      file.empty() ? config::ReadEngineConfig()
                   : config::ReadConfig(file, {{"socket", socket}}));
  if (config.socket.empty()) config.socket = config.agent.sidecar;
  return config;
}

absl::StatusOr<SidecarState> AskSidecar(const std::string& socket) {
  // An agent would wait for one to start.
  KVFERRY_RETURN_IF_ERROR(sidecar::Dial(socket).status());
  KVFERRY_ASSIGN_OR_RETURN(const Agent agent,
                           Agent::Create({.sidecar = socket}));
  return SidecarState{agent.listen_address(), agent.GetStats()};
}

}  // namespace kvferry::cli
