#include "agent/runtime/pulling.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "agent/base/status.h"
#include "agent/runtime/copier.h"
#include "agent/runtime/handles.h"
#include "agent/runtime/registration.h"

namespace kvferry::runtime {
namespace {

// Up to here, copying on the loop is quicker than waking a copy thread.
constexpr int64_t kInlineBytes = 1 << 20;
// The first redial is at once. Later ones are rare, since each costs about a
// millisecond, and waiting for a frozen peer should cost almost nothing.
constexpr std::chrono::seconds kRedialStep{4};

}  // namespace

class Pulling::Run final : public std::enable_shared_from_this<Run>,
                           private core::Pull::Effects {
 public:
  Run(Pulling& owner, core::PullSpec spec, std::shared_ptr<TransferState> state,
      Done done)
      : owner_(owner),
        state_(std::move(state)),
        done_(std::move(done)),
        pull_(std::move(spec), owner.context_.loop->clock(), *this),
        copier_(*Registration::Of(*pull_.spec().pool).copier),
        deadline_(*owner.context_.loop, [this] { pull_.Tick(); }) {}

  core::Pull& pull() { return pull_; }

  void Start() {
    const core::PullSpec& spec = pull_.spec();
    deadline_.Set(spec.deadline);
    for (int i = 0; i < spec.tickets.size() && !pull_.final(); ++i) {
      Connect(sources_.emplace_back(*this, i));
    }
  }

 private:
  // Makes a callback do nothing once the pull is gone, or `connections` has
  // risen.
  template <typename Callback>
  auto WhileConnected(const int& connections, Callback callback) {
    return [weak = weak_from_this(), &connections, connection = connections,
            callback](const auto&... arguments) {
      const auto self = weak.lock();
      if (self != nullptr && connection == connections) callback(arguments...);
    };
  }

  struct Source final : Upstream::Client {
    Source(Run& run, int index)
        : run(run), index(index), redial(*run.owner_.context_.loop, [this] {
            if (this->run.pull_.Restart(this->index)) this->run.Connect(*this);
          }) {}

    Catalog& catalog() const { return seat->session().catalog(); }
    uint32_t pool() const {
      return run.pull_.spec().tickets[index].origin.pool;
    }

    void OnReply(const v1::Reply& reply) override {
      if (!reply.has_grant()) return run.pull_.OnReply(index, reply, nullptr);
      // The pull keeps to its first grant. Once it stops, its pool may close.
      const std::optional<v1::Open> open = std::exchange(asked, std::nullopt);
      if (!open || run.pull_.stopping()) return;
      catalog().MappingFor(
          pool(), *run.pull_.spec().pool, *open, reply,
          run.WhileConnected(connections,
                             [this](const auto& grant, const auto& mapped) {
                               mapping = mapped;
                               run.pull_.OnReply(index, grant, mapped);
                             }));
    }
    bool OnChunk(uint64_t id, const core::Chunk& chunk) override {
      return run.OnChunk(*this, id, chunk);
    }
    void OnStalled(bool stalled) override {
      // A connection can die without a sign while a new one would work. The
      // wait grows, so that a slow handshake gets to its end.
      redial.Cancel();
      if (stalled) redial.SetAfter(kRedialStep * (connections - 1));
      run.pull_.OnStalled(index, stalled);
    }
    void OnLost(const absl::Status& why) override {
      run.pull_.OnLost(index, why);
    }

    Run& run;
    const int index;
    Loop::Timer redial;
    int connections = 0;
    std::optional<v1::Open> asked;  // Until it is granted.
    plan::PlanPtr plan;
    std::shared_ptr<const core::Mapping> mapping;
    std::optional<Upstream::Seat> seat;
  };

  // A chunk that waits in staging for the device.
  struct Staged {
    const std::byte* buffer = nullptr;
    std::shared_ptr<Upstream> from;
  };

  void Connect(Source& source) {
    const core::Ticket& ticket = pull_.spec().tickets[source.index];
    source.seat.reset();
    source.asked.reset();
    source.mapping = nullptr;
    ++source.connections;
    auto session = owner_.peers_.Get(ticket.origin);
    if (!session.ok()) return pull_.OnLost(source.index, session.status());
    source.seat.emplace(*std::move(session), source);
    source.catalog().Negotiate(
        ticket, pull_.spec().pool,
        WhileConnected(source.connections, [this, &source](const auto& terms) {
          OnTerms(source.index, terms);
        }));
  }

  void OnTerms(int source, const absl::StatusOr<Catalog::Terms>& terms) {
    if (!terms.ok()) return pull_.OnLost(source, terms.status());
    sources_[source].plan = terms->plan;
    pull_.OnStalled(source, false);
    pull_.OnNegotiated(source, terms->plan, std::string(Name(terms->transport)),
                       terms->digests);
  }

  bool OnChunk(Source& source, uint64_t id, core::Chunk chunk) {
    if (copier_.host_accessible()) {
      pull_.OnChunk(source.index, id, chunk);
      return true;
    }
    if (pull_.stopping()) return true;
    // A longer chunk fails the pull's check of its length.
    const size_t bytes =
        std::min(chunk.payload.size(), Copier::kMaxStagedBytes);
    chunk.payload = chunk.payload.first(bytes);
    auto from = source.seat->session().shared_from_this();
    if (std::byte* staging = copier_.TakeStaging(bytes)) {
      Unpack(source.index, id, chunk, staging, std::move(from));
      return false;
    }
    // The link cannot keep it. No credit is given for it meanwhile.
    copier_.WithStaging(
        bytes,
        [weak = weak_from_this(), &copier = copier_, index = source.index, id,
         header = chunk.header, from = std::move(from),
         kept = std::vector(chunk.payload.begin(), chunk.payload.end())](
            std::byte* staging) {
          if (const auto self = weak.lock()) {
            return self->Unpack(index, id, {header, kept}, staging, from);
          }
          GiveBack(copier, {staging, from});
        });
    return false;
  }

  void Unpack(int source, uint64_t id, core::Chunk chunk, std::byte* staging,
              std::shared_ptr<Upstream> from) {
    std::ranges::copy(chunk.payload, staging);
    chunk.payload = {staging, chunk.payload.size()};
    staged_ = {staging, std::move(from)};
    pull_.OnChunk(source, id, chunk);
    GiveBack(copier_, std::exchange(staged_, {}));  // Unless Copy has taken it.
  }

  static void GiveBack(Copier& copier, const Staged& staged) {
    if (staged.buffer == nullptr) return;
    staged.from->Consumed();
    copier.ReturnStaging(staged.buffer);
  }

  void Send(int index, v1::Request request) override {
    Source& source = sources_[index];
    if (request.open().in_place()) {
      *request.mutable_open() = source.catalog().OpenFor(
          source.pool(), *source.plan, *pull_.spec().pool);
    }
    if (request.has_open()) source.asked = request.open();
    source.seat->Send(std::move(request));
  }

  void Get(const RemotePool& remote, const plan::Copies& copies,
           const core::Write& write) {
    remote.Read(
        copies, *pull_.spec().pool, [this] { return !pull_.stopping(); },
        [self = shared_from_this(), write](const absl::Status& status) {
          // It is that source's failure, and another may stand in for it.
          if (!status.ok()) self->pull_.OnLost(write.source, status);
          self->pull_.OnWritten(write, absl::OkStatus());
        });
  }

  bool Copy(const plan::Copies& copies, const core::Write& write) override {
    if (write.from == core::Write::From::kMapping) {
      if (const auto* remote =
              RemotePool::Of(*sources_[write.source].mapping)) {
        Get(*remote, copies, write);
        return false;
      }
    }
    const bool chunk = write.from == core::Write::From::kChunk;
    // A small pull's pages may well be read while they are still in the cache.
    const kernels::Stores stores = write.total_bytes > kInlineBytes
                                       ? kernels::Stores::kStreaming
                                       : kernels::Stores::kCached;
    if (copier_.host_accessible() && (chunk || write.bytes <= kInlineBytes)) {
      copier_.RunNow(copies, stores);
      return true;
    }
    copier_.Submit(copies, stores,
                   [self = shared_from_this(), write,
                    staged = chunk ? std::exchange(staged_, {})
                                   : Staged()](const absl::Status& status) {
                     GiveBack(self->copier_, staged);
                     self->pull_.OnWritten(write, status);
                   });
    return false;
  }

  void OnLayers(int layers) override { state_->SetLayers(layers); }

  void OnFinal(absl::StatusOr<Report> result) override {
    deadline_.Cancel();
    // The pull is still at work on the stack, so it is destroyed later.
    owner_.context_.loop->Post([self = shared_from_this()] {});
    owner_.runs_.erase(state_->id());
    std::exchange(done_, nullptr)(std::move(result));
  }

  void Release(int source) override {
    const core::PullSpec& spec = pull_.spec();
    owner_.errands_.Release(spec.tickets[source], spec.pool->rank,
                            spec.pool->ranks);
  }

  Pulling& owner_;
  const std::shared_ptr<TransferState> state_;
  Done done_;
  core::Pull pull_;
  Copier& copier_;
  Loop::Timer deadline_;
  std::deque<Source> sources_;
  Staged staged_;
};

void Pulling::Start(core::PullSpec spec, std::shared_ptr<TransferState> state,
                    Done done) {
  const uint64_t id = state->id();
  const auto run = std::make_shared<Run>(*this, std::move(spec),
                                         std::move(state), std::move(done));
  runs_[id] = run;
  run->Start();
}

void Pulling::OnPagesFree(uint64_t id, const absl::Status& status) {
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  core::Pull& pull = found->second->pull();
  status.ok() ? pull.OnPagesFree() : pull.Fail(status);
}

void Pulling::WantLayers(uint64_t id) {
  if (const auto found = runs_.find(id); found != runs_.end()) {
    found->second->pull().WantLayers();
  }
}

void Pulling::Cancel(uint64_t id) {
  if (const auto found = runs_.find(id); found != runs_.end()) {
    found->second->pull().Fail(absl::CancelledError("the pull was cancelled"));
  }
}

void Pulling::CancelPool(uint32_t pool) {
  for (const auto& [id, run] : std::map(runs_)) {
    if (run->pull().spec().pool->id() == pool) {
      run->pull().Fail(absl::CancelledError("the pull's pool was closed"));
    }
  }
}

void Pulling::ForEach(
    absl::FunctionRef<bool(uint64_t id, const core::Pull&)> visit) const {
  for (const auto& [id, run] : runs_) {
    if (!visit(id, run->pull())) return;
  }
}

}  // namespace kvferry::runtime
