#include "kvferry/agent.h"

#include "agent/base/status.h"
#include "agent/runtime/attached.h"
#include "agent/runtime/embedded.h"

namespace kvferry {

absl::StatusOr<Agent> Agent::Create(const AgentOptions& options) {
  if (!options.sidecar.empty()) {
    KVFERRY_ASSIGN_OR_RETURN(auto state,
                             runtime::AttachedAgent::Start(options));
    return Agent(std::move(state));
  }
  KVFERRY_ASSIGN_OR_RETURN(auto state, runtime::EmbeddedAgent::Start(options));
  return Agent(std::move(state));
}

Agent::Agent(std::shared_ptr<runtime::AgentState> state)
    : state_(std::move(state)) {}

const std::string& Agent::address() const { return state_->address(); }

const std::string& Agent::listen_address() const {
  return state_->listen_address();
}

const std::string& Agent::http_address() const {
  return state_->http_address();
}

absl::Status Agent::Renew(std::span<const std::string> tickets) const {
  KVFERRY_RETURN_IF_ERROR(state_->birthplace().Check());
  return state_->Renew(tickets);
}

absl::Status Agent::Release(std::span<const std::string> tickets) const {
  KVFERRY_RETURN_IF_ERROR(state_->birthplace().Check());
  return state_->Release(tickets, 0, 0);
}

std::vector<std::variant<Offer, Transfer>> Agent::Finished() const {
  if (state_->birthplace().forked()) return {};
  return state_->completions()->Take();
}

bool Agent::Drain(absl::Duration timeout) const {
  return !state_->birthplace().forked() &&
         state_->activity().Drain(runtime::Bounded(timeout));
}

absl::Status Agent::CheckProcess() const {
  return state_->birthplace().Check();
}

Stats Agent::GetStats() const { return state_->GetStats(); }

std::string Agent::Metrics() const { return state_->Metrics(); }

void Agent::Close() const { state_->Close(); }

std::string_view Version() { return KVFERRY_VERSION; }

}  // namespace kvferry
