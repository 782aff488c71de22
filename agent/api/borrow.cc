#include "kvferry/borrow.h"

#include "agent/api/backend.h"
#include "agent/api/checks.h"
#include "agent/base/status.h"

namespace kvferry {

absl::Status api::BorrowState::Check(const Interrupted& interrupted) {
  KVFERRY_RETURN_IF_ERROR(agent_->fork_guard().Check());
  if (const auto verdict = verdict_.WaitFor({})) return *verdict;
  return Confirm(interrupted);
}

absl::Status api::BorrowState::Close(const Interrupted& interrupted) {
  KVFERRY_RETURN_IF_ERROR(agent_->fork_guard().Check());
  verdict_.Set(Check(interrupted));
  Release();
  return *verdict_.WaitFor({});
}

absl::StatusOr<Borrowed> Agent::Borrow(std::string_view ticket,
                                       const BorrowOptions& options) const {
  KVFERRY_RETURN_IF_ERROR(state_->fork_guard().Check());
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(api::CheckRank(options.rank, options.ranks));
  KVFERRY_RETURN_IF_ERROR(api::CheckPositive("timeout", options.timeout));
  KVFERRY_ASSIGN_OR_RETURN(auto state,
                           state_->Borrow(std::string(ticket), options));
  return Borrowed(std::move(state));
}

Borrowed::Borrowed(std::shared_ptr<api::BorrowState> state)
    : state_(std::move(state)) {}

const std::vector<Part>& Borrowed::parts() const { return state_->parts; }
const std::vector<int64_t>& Borrowed::pages() const { return state_->pages; }
int64_t Borrowed::tokens() const { return state_->tokens; }
int64_t Borrowed::first_token() const { return state_->first_token; }

absl::Status Borrowed::Check(const Interrupted& interrupted) const {
  return state_->Check(interrupted);
}

absl::Status Borrowed::Close(const Interrupted& interrupted) const {
  return state_->Close(interrupted);
}

}  // namespace kvferry
