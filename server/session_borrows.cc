// What an engine has borrowed.
#include "agent/api/checks.h"
#include "agent/base/status.h"
#include "agent/memory/sharing.h"
#include "agent/plan/description.h"
#include "server/session.h"

namespace kvferry::server {

void Session::Borrow(const wire::Command& command) {
  borrows_.Put(command.id(), nullptr);
  InBackground([this, command] {
    const absl::Status status = Lend(command.id(), command.borrow());
    if (status.ok()) return;
    borrows_.Erase(command.id());
    Answer(command.id(), status);
  });
}

absl::Status Session::Lend(uint64_t id, const wire::Borrow& request) {
  KVFERRY_RETURN_IF_ERROR(api::CheckRank(request.rank(), request.ranks()));
  KVFERRY_ASSIGN_OR_RETURN(
      const auto loan,
      host_.agent.Borrow(
          request.ticket(),
          {.model = request.model(),
           .tag = request.tag(),
           .rank = request.rank(),
           .ranks = request.ranks(),
           .timeout = absl::Nanoseconds(request.timeout()),
           .interrupted = [&] { return ending_ || !borrows_.Has(id); }}));
  KVFERRY_ASSIGN_OR_RETURN(
      sidecar::Files files,
      memory::OpenMemory(loan->memory, memory::Access::kReader));
  wire::Event event;
  wire::Loan& message = *event.mutable_loan();
  KVFERRY_ASSIGN_OR_RETURN(*message.mutable_pool(),
                           plan::Describe(*loan->geometry));
  *message.mutable_memory() = loan->memory;
  message.mutable_pages()->Add(loan->pages.begin(), loan->pages.end());
  message.set_tokens(loan->tokens);
  message.set_first_token(loan->first_token);
  if (!borrows_.Replace(id, loan)) {
    return absl::CancelledError("the borrow was interrupted");
  }
  Answer(id, absl::OkStatus(), std::move(event), std::move(files));
  return absl::OkStatus();
}

absl::Status Session::Check(const wire::Command& command) {
  const auto loan = borrows_.Find(command.target());
  if (loan == nullptr) {
    return Unavailable("the sidecar has restarted, and this borrow is lost");
  }
  InBackground([this, loan, id = command.id()] {
    Answer(id, loan->Check([this] { return ending_.load(); }));
  });
  return absl::OkStatus();
}

}  // namespace kvferry::server
