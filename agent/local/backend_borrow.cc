// The caller's side of an embedded agent's borrow.
#include "agent/base/status.h"
#include "agent/local/backend.h"
#include "agent/local/local_agent.h"
#include "agent/plan/pool_memory.h"

namespace kvferry::local {
namespace {

// The agent answers every request that it takes, if only to say it has closed.
class LocalBorrow final : public api::BorrowState {
 public:
  LocalBorrow(std::shared_ptr<api::Backend> agent, LocalAgent& local,
              session::BorrowSpec spec)
      : BorrowState(std::move(agent)), local_(local), spec_(std::move(spec)) {}

  ~LocalBorrow() override { Release(); }

  absl::Status Get(const Interrupted& interrupted) {
    auto latch =
        std::make_shared<Latch<absl::StatusOr<session::BorrowedPages>>>();
    local_.PostOr(
        [spec = spec_, latch](LoopState& state) {
          state.borrows.Start(
              spec, [latch](auto borrow) { latch->Set(std::move(borrow)); });
        },
        [latch](const absl::Status& closed) { latch->Set(closed); });
    const auto result = latch->WaitUnless(interrupted);
    if (!result) return absl::CancelledError("the borrow was interrupted");
    KVFERRY_RETURN_IF_ERROR(result->status());
    const session::BorrowedPages& borrow = **result;
    geometry = borrow.geometry;
    memory = borrow.mapping->memory;
    parts = plan::ViewsOf(*geometry, borrow.mapping->regions,
                          borrow.mapping->location, borrow.mapping);
    pages.assign(borrow.table->begin(), borrow.table->end());
    tokens = borrow.tokens;
    first_token = borrow.first_token;
    serial_ = borrow.serial;
    return absl::OkStatus();
  }

 private:
  absl::Status Confirm(const Interrupted& interrupted) override {
    auto latch = std::make_shared<Latch<absl::Status>>();
    const auto set = [latch](const absl::Status& status) {
      latch->Set(status);
    };
    local_.PostOr(
        [spec = spec_, serial = serial_, set](LoopState& state) {
          state.requests.Confirm(spec.ticket, serial, spec.timeout, set);
        },
        set);
    return latch->WaitUnless(interrupted)
        .value_or(absl::CancelledError("the check was interrupted"));
  }

  void Release() override {
    local_.Post(
        [id = spec_.id](LoopState& state) { state.borrows.Return(id); });
  }

  LocalAgent& local_;  // Its agent's.
  const session::BorrowSpec spec_;
  uint64_t serial_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<api::BorrowState>> LocalBackend::Borrow(
    const std::string& ticket, const BorrowOptions& options) {
  KVFERRY_ASSIGN_OR_RETURN(auto tickets, local_->ParseTickets({&ticket, 1}));
  auto borrow = std::make_shared<LocalBorrow>(
      shared_from_this(), *local_,
      session::BorrowSpec{api::NextHandleId(), std::move(tickets[0]),
                          options.model, options.tag, options.rank,
                          options.ranks, Bounded(options.timeout)});
  KVFERRY_RETURN_IF_ERROR(borrow->Get(options.interrupted));
  return borrow;
}

}  // namespace kvferry::local
