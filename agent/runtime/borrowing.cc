#include "agent/runtime/borrowing.h"

#include <optional>

#include "agent/base/refusal.h"
#include "agent/runtime/sharing.h"

namespace kvferry::runtime {

class Borrowing::Request final : public std::enable_shared_from_this<Request>,
                                 private Upstream::Client {
 public:
  Request(Borrowing& owner, LoanSpec spec, Done done)
      : owner_(owner),
        spec_(std::move(spec)),
        done_(std::move(done)),
        deadline_(*owner.context_.loop, [this] {
          Fail(absl::DeadlineExceededError(
              Cat("it has not lent the offer within the timeout of ",
                  Seconds(spec_.timeout), " s")));
        }) {}

  void Start() {
    deadline_.SetAfter(spec_.timeout);
    auto session = owner_.peers_.Get(spec_.ticket.origin);
    if (!session.ok()) return Fail(session.status());
    seat_.emplace(*std::move(session), static_cast<Client&>(*this));
    catalog().Negotiate(spec_.ticket, nullptr,
                        [weak = weak_from_this()](const auto& terms) {
                          if (const auto self = weak.lock()) self->Open(terms);
                        });
  }

  // These two destroy this request.
  void Finish(absl::StatusOr<Loan> result) {
    if (!result.ok()) {
      result = Annotate(Cat("peer ", spec_.ticket.origin.address.ToString()),
                        result.status());
    }
    if (opened_ && !all_ready()) {
      v1::Request request;
      request.mutable_stop();
      seat_->Send(std::move(request));
    }
    owner_.context_.metrics.OnBorrow(result.status());
    if (result.ok()) owner_.loans_[spec_.id] = spec_;
    done_(std::move(result));
    owner_.requests_.erase(uint64_t{spec_.id});
  }

  void Fail(const absl::Status& why) {
    owner_.errands_.Release(spec_.ticket, spec_.rank, spec_.ranks);
    Finish(why);
  }

 private:
  Catalog& catalog() const { return seat_->session().catalog(); }
  uint32_t pool() const { return spec_.ticket.origin.pool; }
  bool all_ready() const { return ready_ >= loan_.geometry->layers.size(); }

  Location reader() const {
    const Location::Kind kind = loan_.geometry->memory;
    return {kind, kind == Location::Kind::kHost ? 0 : kSameGpu};
  }

  absl::Status WhyNotInPlace() const {
    return catalog().WhyNotInPlace(pool(), reader());
  }

  void CannotMap(const absl::Status& why) {
    const absl::Status status(
        why.code(), Cat("cannot borrow: ", why.message(),
                        "; the offer still holds, so pull it instead"));
    Finish(RefusalOf(why) ? Because(Refusal::kTransport, status) : status);
  }

  void Open(const absl::StatusOr<Catalog::Terms>& terms) {
    if (!terms.ok()) return Fail(terms.status());
    loan_.geometry = terms->source;
    const absl::Status same =
        plan::CheckSame("model", loan_.geometry->model, spec_.model);
    if (!same.ok()) return Fail(same);
    if (const absl::Status why = WhyNotInPlace(); !why.ok()) {
      return CannotMap(why);
    }
    v1::Request request;
    *request.mutable_offer() = core::RefOf(spec_.ticket);
    *request.mutable_open() = catalog().OpenInPlace(pool(), reader());
    opened_ = true;
    seat_->Send(std::move(request));
  }

  void OnReply(const v1::Reply& reply) override {
    if (!opened_) return;
    if (reply.has_error()) return Fail(core::StatusOf(reply));
    const v1::Grant& grant = reply.grant();
    ready_ = std::max({ready_, reply.ready_layers(), grant.ready_layers()});
    if (reply.has_grant()) {
      return catalog().MappingFor(
          pool(), reader(), reply,
          [weak = weak_from_this()](const auto& granted, const auto& mapping) {
            if (const auto self = weak.lock()) {
              self->OnGrant(granted.grant(), mapping);
            }
          });
    }
    if (loan_.mapping != nullptr && all_ready()) Finish(loan_);
  }

  void OnGrant(const v1::Grant& grant, const Catalog::MappingPtr& mapping) {
    auto table = core::CheckGrant(grant, *loan_.geometry);
    absl::Status status = plan::CheckSame("tag", grant.tag(), spec_.tag);
    status.Update(table.status());
    if (!status.ok()) return Fail(status);
    loan_ = {loan_.geometry,      mapping,
             *std::move(table),   grant.serial(),
             grant.first_token(), grant.tokens()};
    if (mapping == nullptr) {
      status = WhyNotInPlace();
      status.Update(Refused(reader().kind == Location::Kind::kHost
                                ? "the pool is not built on kvferry.allocate"
                                : "the source cannot export its GPU memory"));
      return CannotMap(status);
    }
    if (all_ready()) Finish(loan_);
  }

  void OnLost(const absl::Status& why) override { Fail(why); }

  Borrowing& owner_;
  const LoanSpec spec_;
  const Done done_;
  Loop::Timer deadline_;
  std::optional<Upstream::Seat> seat_;
  Loan loan_;
  bool opened_ = false;
  uint32_t ready_ = 0;  // Layers.
};

void Borrowing::ReturnAll() {
  while (!requests_.empty()) Return(requests_.begin()->first);
  while (!loans_.empty()) Return(loans_.begin()->first);
}

void Borrowing::Start(LoanSpec spec, Done done) {
  const uint64_t id = spec.id;
  const auto request =
      std::make_shared<Request>(*this, std::move(spec), std::move(done));
  requests_[id] = request;
  request->Start();
}

void Borrowing::Return(uint64_t id) {
  if (const auto loan = loans_.extract(id)) {
    errands_.Release(loan.mapped().ticket, loan.mapped().rank,
                     loan.mapped().ranks);
  }
  if (const auto found = requests_.find(id); found != requests_.end()) {
    found->second->Fail(absl::CancelledError("the borrow was cancelled"));
  }
}

}  // namespace kvferry::runtime
