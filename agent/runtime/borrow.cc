// The caller's side of a borrow.
#include "kvferry/borrow.h"

#include "agent/base/status.h"
#include "agent/plan/survey.h"
#include "agent/runtime/engine.h"

namespace kvferry {
namespace runtime {
namespace {

// The engine answers every request that it takes, if only to say it has closed.
template <typename Result>
std::optional<Result> Await(Latch<Result>& latch,
                            const Interrupted& interrupted) {
  while (true) {
    if (auto result = latch.WaitFor(std::chrono::milliseconds(50)))
      return result;
    if (interrupted && interrupted()) return std::nullopt;
  }
}

}  // namespace

class BorrowState {
 public:
  BorrowState(std::shared_ptr<AgentState> agent, LoanSpec spec)
      : agent_(std::move(agent)), spec_(std::move(spec)) {}

  ~BorrowState() { Release(); }

  absl::Status Get(const Interrupted& interrupted) {
    auto latch = std::make_shared<Latch<absl::StatusOr<Loan>>>();
    engine().PostOr(
        [spec = spec_, latch](Parts& parts) {
          parts.borrowing.Start(
              spec, [latch](auto loan) { latch->Set(std::move(loan)); });
        },
        [latch](const absl::Status& closed) { latch->Set(closed); });
    const auto result = Await(*latch, interrupted);
    if (!result) return absl::CancelledError("the borrow was interrupted");
    KVFERRY_RETURN_IF_ERROR(result->status());
    loan = **result;
    parts = plan::ViewsOf(*loan.geometry, loan.mapping->regions,
                          loan.mapping->location, loan.mapping);
    pages.assign(loan.table.begin(), loan.table.end());
    loan.mapping = nullptr;
    return absl::OkStatus();
  }

  absl::Status Check(const Interrupted& interrupted) {
    KVFERRY_RETURN_IF_ERROR(engine().birthplace().Check());
    if (const auto verdict = verdict_.WaitFor({})) return *verdict;
    auto latch = std::make_shared<Latch<absl::Status>>();
    const auto set = [latch](const absl::Status& status) {
      latch->Set(status);
    };
    engine().PostOr(
        [spec = spec_, serial = loan.serial, set](Parts& parts) {
          parts.errands.Confirm(spec.ticket, serial, spec.timeout, set);
        },
        set);
    return Await(*latch, interrupted)
        .value_or(absl::CancelledError("the check was interrupted"));
  }

  absl::Status Close(const Interrupted& interrupted) {
    KVFERRY_RETURN_IF_ERROR(engine().birthplace().Check());
    verdict_.Set(Check(interrupted));
    Release();
    return *verdict_.WaitFor({});
  }

  Loan loan;
  std::vector<Part> parts;
  std::vector<int64_t> pages;

 private:
  Engine& engine() const { return *agent_->engine; }

  void Release() const {
    engine().Post(
        [id = spec_.id](Parts& parts) { parts.borrowing.Return(id); });
  }

  const std::shared_ptr<AgentState> agent_;
  const LoanSpec spec_;

  Latch<absl::Status> verdict_;
};

}  // namespace runtime

absl::StatusOr<Borrowed> Agent::Borrow(std::string_view ticket,
                                       const BorrowOptions& options) const {
  const std::string text(ticket);
  KVFERRY_ASSIGN_OR_RETURN(auto tickets,
                           state_->engine->ParseTickets({&text, 1}));
  KVFERRY_RETURN_IF_ERROR(plan::CheckText("tag", options.tag));
  KVFERRY_RETURN_IF_ERROR(runtime::CheckRank(options.rank, options.ranks));
  KVFERRY_RETURN_IF_ERROR(runtime::CheckPositive("timeout", options.timeout));
  auto state = std::make_shared<runtime::BorrowState>(
      state_,
      runtime::LoanSpec{runtime::NextHandleId(), std::move(tickets[0]),
                        options.model, options.tag, options.rank, options.ranks,
                        runtime::Bounded(options.timeout)});
  KVFERRY_RETURN_IF_ERROR(state->Get(options.interrupted));
  return Borrowed(std::move(state));
}

Borrowed::Borrowed(std::shared_ptr<runtime::BorrowState> state)
    : state_(std::move(state)) {}

const std::vector<Part>& Borrowed::parts() const { return state_->parts; }
const std::vector<int64_t>& Borrowed::pages() const { return state_->pages; }
int64_t Borrowed::tokens() const { return state_->loan.tokens; }
int64_t Borrowed::first_token() const { return state_->loan.first_token; }

absl::Status Borrowed::Check(const Interrupted& interrupted) const {
  return state_->Check(interrupted);
}

absl::Status Borrowed::Close(const Interrupted& interrupted) const {
  return state_->Close(interrupted);
}

}  // namespace kvferry
