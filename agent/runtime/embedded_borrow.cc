// The caller's side of an embedded agent's borrow.
#include "agent/base/status.h"
#include "agent/plan/survey.h"
#include "agent/runtime/embedded.h"
#include "agent/runtime/engine.h"

namespace kvferry::runtime {
namespace {

// The engine answers every request that it takes, if only to say it has closed.
class EmbeddedLoan final : public BorrowState {
 public:
  EmbeddedLoan(std::shared_ptr<AgentState> agent, Engine& engine, LoanSpec spec)
      : BorrowState(std::move(agent)),
        engine_(engine),
        spec_(std::move(spec)) {}

  ~EmbeddedLoan() override { Release(); }

  absl::Status Get(const Interrupted& interrupted) {
    auto latch = std::make_shared<Latch<absl::StatusOr<Loan>>>();
    engine_.PostOr(
        [spec = spec_, latch](Parts& parts) {
          parts.borrowing.Start(
              spec, [latch](auto loan) { latch->Set(std::move(loan)); });
        },
        [latch](const absl::Status& closed) { latch->Set(closed); });
    const auto result = latch->WaitUnless(interrupted);
    if (!result) return absl::CancelledError("the borrow was interrupted");
    KVFERRY_RETURN_IF_ERROR(result->status());
    const Loan& loan = **result;
    geometry = loan.geometry;
    memory = loan.mapping->memory;
    parts = plan::ViewsOf(*geometry, loan.mapping->regions,
                          loan.mapping->location, loan.mapping);
    pages.assign(loan.table.begin(), loan.table.end());
    tokens = loan.tokens;
    first_token = loan.first_token;
    serial_ = loan.serial;
    return absl::OkStatus();
  }

 private:
  absl::Status Confirm(const Interrupted& interrupted) override {
    auto latch = std::make_shared<Latch<absl::Status>>();
    const auto set = [latch](const absl::Status& status) {
      latch->Set(status);
    };
    engine_.PostOr(
        [spec = spec_, serial = serial_, set](Parts& parts) {
          parts.errands.Confirm(spec.ticket, serial, spec.timeout, set);
        },
        set);
    return latch->WaitUnless(interrupted)
        .value_or(absl::CancelledError("the check was interrupted"));
  }

  void Release() override {
    engine_.Post([id = spec_.id](Parts& parts) { parts.borrowing.Return(id); });
  }

  Engine& engine_;  // Its agent's.
  const LoanSpec spec_;
  uint64_t serial_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<BorrowState>> EmbeddedAgent::Borrow(
    const std::string& ticket, const BorrowOptions& options) {
  KVFERRY_ASSIGN_OR_RETURN(auto tickets, engine_->ParseTickets({&ticket, 1}));
  auto loan = std::make_shared<EmbeddedLoan>(
      shared_from_this(), *engine_,
      LoanSpec{NextHandleId(), std::move(tickets[0]), options.model,
               options.tag, options.rank, options.ranks,
               Bounded(options.timeout)});
  KVFERRY_RETURN_IF_ERROR(loan->Get(options.interrupted));
  return loan;
}

}  // namespace kvferry::runtime
