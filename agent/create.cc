// Chooses an agent's backend.
#include "agent/base/status.h"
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

}  // namespace kvferry
