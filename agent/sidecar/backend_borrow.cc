// A borrow through a sidecar, which holds the loan and passes on its memory.
#include "agent/api/tickets.h"
#include "agent/base/status.h"
#include "agent/memory/sharing.h"
#include "agent/plan/description.h"
#include "agent/sidecar/attachment.h"
#include "agent/sidecar/backend.h"

namespace kvferry::sidecar {
namespace {

// Past a call's own timeout, for the sidecar to say why it failed.
constexpr std::chrono::seconds kSlack{1};

class SidecarBorrow final : public api::BorrowState {
 public:
  SidecarBorrow(std::shared_ptr<api::Backend> agent, Attachment& attachment,
                Duration timeout)
      : BorrowState(std::move(agent)),
        attachment_(attachment),
        timeout_(timeout) {}

  ~SidecarBorrow() override { Release(); }

  absl::Status Get(const std::string& ticket, const BorrowOptions& options) {
    wire::Command command;
    command.set_id(id_);
    wire::Borrow& borrow = *command.mutable_borrow();
    borrow.set_ticket(ticket);
    borrow.set_model(options.model);
    borrow.set_tag(options.tag);
    borrow.set_rank(options.rank);
    borrow.set_ranks(options.ranks);
    borrow.set_timeout(timeout_.count());
    KVFERRY_ASSIGN_OR_RETURN(
        const Attachment::Reply reply,
        attachment_.Ask(command, timeout_ + kSlack, options.interrupted));
    const wire::Loan& loan = reply.event.loan();
    KVFERRY_ASSIGN_OR_RETURN(geometry, plan::ReadDescription(loan.pool()));
    KVFERRY_ASSIGN_OR_RETURN(
        const auto mapping,
        memory::AdoptMemory(*geometry, loan.memory(), std::move(*reply.files),
                            memory::Access::kReader));
    parts =
        plan::ViewsOf(*geometry, mapping->regions, mapping->location, mapping);
    pages.assign(loan.pages().begin(), loan.pages().end());
    tokens = loan.tokens();
    first_token = loan.first_token();
    return absl::OkStatus();
  }

 private:
  absl::Status Confirm(const Interrupted& interrupted) override {
    wire::Command command;
    command.set_target(id_);
    command.mutable_check();
    return attachment_.Ask(command, timeout_ + kSlack, interrupted).status();
  }

  void Release() override {
    if (attachment_.fork_guard.forked()) return;
    wire::Command command;
    command.set_target(id_);
    command.mutable_give_back();
    attachment_.client.Send(command).IgnoreError();
  }

  Attachment& attachment_;  // Its agent's.
  const Duration timeout_;
  const uint64_t id_ = api::NextHandleId();
};

}  // namespace

absl::StatusOr<std::shared_ptr<api::BorrowState>> SidecarBackend::Borrow(
    const std::string& ticket, const BorrowOptions& options) {
  KVFERRY_RETURN_IF_ERROR(attachment_->Counted(
      api::ParseTickets({&ticket, 1}, attachment_->terms().dial).status()));
  auto loan = std::make_shared<SidecarBorrow>(shared_from_this(), *attachment_,
                                              Bounded(options.timeout));
  KVFERRY_RETURN_IF_ERROR(loan->Get(ticket, options));
  return loan;
}

}  // namespace kvferry::sidecar
