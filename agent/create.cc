// Chooses an agent's backend.
#include "agent/base/status.h"
#include "agent/config/config.h"
#include "agent/local/backend.h"
#include "agent/sidecar/backend.h"
#include "kvferry/agent.h"

namespace kvferry {

absl::StatusOr<Agent> Agent::Create(const AgentOptions& options) {
  if (!options.sidecar.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(auto backend,
                             sidecar::SidecarBackend::Start(options));
    return Agent(std::move(backend));
  }
  KVFERRY_ASSIGN_OR_RETURN(auto backend, local::LocalBackend::Start(options));
  return Agent(std::move(backend));
}

absl::StatusOr<Agent> Agent::FromEnvironment() {
  KVFERRY_ASSIGN_OR_RETURN(const auto config, config::ReadEngineConfig());
  KVFERRY_RETURN_IF_ERROR(config::StartLogging(config));
  return Create(config.agent);
}

}  // namespace kvferry
