#include "kvferry/agent.h"

#include "agent/api/backend.h"
#include "agent/api/checks.h"
#include "agent/base/status.h"

namespace kvferry {

Agent::Agent(std::shared_ptr<api::Backend> state) : state_(std::move(state)) {}

const std::string& Agent::address() const { return state_->address(); }

const std::string& Agent::listen_address() const {
  return state_->listen_address();
}

const std::string& Agent::http_address() const {
  return state_->http_address();
}

absl::Status Agent::Renew(std::span<const std::string> tickets) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  return state_->Renew(tickets);
}

absl::Status Agent::Release(std::span<const std::string> tickets) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  return state_->Release(tickets, 0, 0);
}

absl::StatusOr<std::string> Agent::Lookup(
    std::string_view address, std::string_view label, absl::Duration timeout,
    const Interrupted& interrupted) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(state_->admission().CheckOpen());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("address", address));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("label", label));
  KVFERRY_RETURN_IF_ERROR(api::CheckPositive("timeout", timeout));
  return state_->Lookup(std::string(address), std::string(label),
                        Bounded(timeout), interrupted);
}

absl::Status Agent::CheckPeer(std::string_view address) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("address", address));
  KVFERRY_ASSIGN_OR_RETURN(const Address peer, Address::Parse(address));
  return state_->CheckPeer(peer);
}

std::vector<std::variant<Offer, Transfer>> Agent::Finished(
    absl::Duration timeout) const {
  if (state_->fork_guard().forked()) return {};
  return state_->completions()->Take(Bounded(timeout));
}

absl::StatusOr<int> Agent::FinishedDescriptor() const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  return state_->completions()->Descriptor();
}

bool Agent::Drain(absl::Duration timeout) const {
  return !state_->fork_guard().forked() &&
         state_->admission().Drain(Bounded(timeout));
}

absl::Status Agent::CheckProcess() const {
  return state_->fork_guard().Check();
}

Stats Agent::GetStats() const { return state_->GetStats(); }

std::string Agent::Metrics() const { return state_->Metrics(); }

void Agent::Close() const { state_->Close(); }

std::string_view Version() { return KVFERRY_VERSION; }

}  // namespace kvferry
