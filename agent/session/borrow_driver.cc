#include "agent/session/borrow_driver.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "agent/base/refusal.h"
#include "agent/base/status.h"
#include "agent/data/ways.h"
#include "agent/memory/sharing.h"

namespace kvferry::session {
class BorrowDriver::Attempt final
    : public std::enable_shared_from_this<Attempt>,
      public Subscription {
 public:
  Attempt(BorrowDriver& owner, BorrowSpec spec, Done done)
      : owner_(owner),
        spec_(std::move(spec)),
        done_(std::move(done)),
        deadline_(owner.environment_.executor, [this] {
          Fail(absl::DeadlineExceededError(
              Cat("it has not lent the offer within the timeout of ",
                  Seconds(spec_.timeout), " s")));
        }) {}

  void Start() {
    deadline_.SetAfter(spec_.timeout);
    owner_.peers_.Subscribe(spec_.ticket.origin, *this);
  }

  // Destroys this attempt, as do Finish and CannotMap.
  void Fail(const absl::Status& why) {
    owner_.requests_.Release(spec_.ticket, spec_.rank, spec_.ranks);
    Finish(why);
  }

 private:
  static constexpr uint64_t kOpenId = 0;
  static constexpr uint64_t kTableId = 1;

  uint32_t pool() const { return spec_.ticket.origin.pool; }
  bool on_host() const {
    return pages_.geometry->memory == Location::Kind::kHost;
  }
  int ordinal() const { return on_host() ? 0 : memory::kSameGpu; }
  bool all_ready() const { return ready_ >= pages_.geometry->layers.size(); }

  // Makes a callback do nothing once this attempt has ended or started again.
  template <typename Callback>
  auto InThisSession(Callback callback) {
    return [weak = weak_from_this(), restarts = restarts_,
            callback](const auto& result) {
      const auto self = weak.lock();
      if (self != nullptr && self->restarts_ == restarts &&
          self->session() != nullptr)
        callback(result);
    };
  }

  void Ask(uint64_t id, v1::Request request) const {
    request.set_id(id);
    *request.mutable_offer() = core::RefOf(spec_.ticket);
    Send(std::move(request));
  }

  void OnConnected() override {
    session()->pools().Negotiate(
        spec_.ticket, nullptr, InThisSession([this](const auto& agreed) {
          agreed.ok() ? Open(agreed->source) : Fail(agreed.status());
        }));
  }

  void Open(std::shared_ptr<const plan::Geometry> geometry) {
    pages_.geometry = std::move(geometry);
    const absl::Status same =
        plan::CheckSame("model", pages_.geometry->model, spec_.model);
    if (!same.ok()) return Fail(same);
    const Location::Kind kind = pages_.geometry->memory;
    const absl::Status why =
        WhyNot(data::Way::kMapping, {session()->route(), kind, kind});
    const auto open =
        why.ok() ? session()->pools().mappings().OpenFor(pool(), ordinal())
                 : why;
    if (!open.ok()) return CannotMap(open.status());
    v1::Request request;
    *request.mutable_open() = *open;
    request.mutable_open()->mutable_rank()->set_rank(spec_.rank);
    request.mutable_open()->mutable_rank()->set_ranks(spec_.ranks);
    opened_ = true;
    Ask(kOpenId, std::move(request));
  }

  void OnReply(const v1::Reply& reply) override {
    if (!opened_) return;
    if (reply.has_error()) return Fail(core::StatusOf(reply));
    ready_ =
        std::max({ready_, reply.ready_layers(), reply.grant().ready_layers()});
    if (!reply.has_grant() || table_) return FinishIfWhole();

    const v1::Grant& grant = reply.grant();
    auto table = core::GrantedTable::From(grant, *pages_.geometry);
    absl::Status status = plan::CheckSame("tag", grant.tag(), spec_.tag);
    status.Update(table.status());
    if (!status.ok()) return Fail(status);
    table_ = *std::move(table);
    pages_ = {.geometry = pages_.geometry,
              .serial = grant.serial(),
              .first_token = grant.first_token(),
              .tokens = grant.tokens()};
    session()->pools().mappings().Map(
        pool(), ordinal(), *pages_.geometry, grant,
        InThisSession([this](const auto& mapping) { OnMapped(mapping); }));
  }

  void OnMapped(const memory::MappingPtr& mapping) {
    if (mapping == nullptr) {
      absl::Status why =
          session()->pools().mappings().OpenFor(pool(), ordinal()).status();
      why.Update(Refused(on_host()
                             ? "the pool is not built on kvferry.allocate"
                             : "the source cannot export its GPU memory"));
      return CannotMap(why);
    }
    pages_.mapping = mapping;
    if (table_->whole() != nullptr) return FinishIfWhole();
    v1::Request request;
    *request.mutable_fetch() = table_->Fetch(session()->route().digests);
    Ask(kTableId, std::move(request));
  }

  void OnChunk(uint64_t id, const core::Chunk& chunk) override {
    if (id != kTableId || !table_) return;
    const absl::Status status = table_->OnChunk(chunk);
    status.ok() ? FinishIfWhole() : Fail(status);
  }

  void OnLost(const absl::Status& why) override { Fail(why); }

  bool Restart(bool /*closed*/) override {
    ++restarts_;
    opened_ = false;
    ready_ = 0;
    table_.reset();
    pages_ = {};
    return true;
  }

  void FinishIfWhole() {
    if (pages_.mapping == nullptr || !all_ready()) return;
    pages_.table = table_->whole();
    if (pages_.table != nullptr) Finish(pages_);
  }

  void CannotMap(const absl::Status& why) {
    const absl::Status status(
        why.code(), Cat("cannot borrow: ", why.message(),
                        "; the offer still holds, so pull it instead"));
    Finish(RefusalOf(why) ? Because(Refusal::kTransport, status) : status);
  }

  void Finish(absl::StatusOr<BorrowedPages> result) {
    if (!result.ok())
      result = Annotate(Cat("peer ", spec_.ticket.origin.address.ToString()),
                        result.status());
    v1::Request stop;
    stop.mutable_stop();
    if (opened_ && !all_ready()) Ask(kOpenId, stop);
    if (table_ && table_->fetching()) Ask(kTableId, stop);
    Leave();
    owner_.environment_.metrics.OnBorrow(result.status());
    if (result.ok()) owner_.borrowed_[spec_.id] = spec_;
    done_(std::move(result));
    owner_.attempts_.erase(uint64_t{spec_.id});
  }

  BorrowDriver& owner_;
  const BorrowSpec spec_;
  const Done done_;
  Executor::Timer deadline_;
  int restarts_ = 0;
  bool opened_ = false;
  uint32_t ready_ = 0;  // Layers.
  std::optional<core::GrantedTable> table_;
  BorrowedPages pages_;
};

void BorrowDriver::ReturnAll() {
  while (!attempts_.empty()) Return(attempts_.begin()->first);
  while (!borrowed_.empty()) Return(borrowed_.begin()->first);
}

void BorrowDriver::Start(BorrowSpec spec, Done done) {
  const uint64_t id = spec.id;
  const auto attempt =
      std::make_shared<Attempt>(*this, std::move(spec), std::move(done));
  attempts_[id] = attempt;
  attempt->Start();
}

void BorrowDriver::Return(uint64_t id) {
  if (const auto entry = borrowed_.extract(id)) {
    requests_.Release(entry.mapped().ticket, entry.mapped().rank,
                      entry.mapped().ranks);
  }
  if (const auto found = attempts_.find(id); found != attempts_.end()) {
    found->second->Fail(absl::CancelledError("the borrow was cancelled"));
  }
}

}  // namespace kvferry::session
