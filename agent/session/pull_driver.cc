#include "agent/session/pull_driver.h"

#include <deque>
#include <optional>
#include <utility>
#include <vector>
#include "agent/data/lane_inlet.h"

namespace kvferry::session {
namespace {

// A pull that ends sooner claims its other tickets by releasing them.
constexpr std::chrono::milliseconds kClaimAfter{5};

}  // namespace

class PullDriver::Run final : public std::enable_shared_from_this<Run>,
                              private core::Pull::Effects {
 public:
  Run(PullDriver& owner, core::PullSpec spec, data::LocalPool destination,
      Observer observer)
      : owner_(owner),
        destination_(std::move(destination)),
        observer_(std::move(observer)),
        pull_(std::move(spec), owner.environment_.executor.clock(), *this),
        deadline_(owner.environment_.executor, [this] { pull_.Tick(); }),
        claims_(owner.environment_.executor, [this] { ClaimUnopened(); }) {}

  core::Pull& pull() { return pull_; }

  void Start() {
    const core::PullSpec& spec = pull_.spec();
    deadline_.Set(spec.deadline);
    if (spec.tickets.size() > 1) claims_.SetAfter(kClaimAfter);
    for (int i = 0; i < spec.tickets.size() && !pull_.final(); ++i) {
      owner_.peers_.Subscribe(spec.tickets[i].origin,
                              sources_.emplace_back(*this, i),
                              core::PlaceOf(spec.pool->id()));
    }
  }

 private:
  class Source final : public Subscription {
   public:
    Source(Run& run, int index) : run_(run), pull_(run.pull_), index_(index) {}

    RemotePools::Readers readers;
    // Also those of earlier sessions, which live while they have tasks.
    std::vector<std::weak_ptr<data::PoolReader>> pool_readers;
    std::optional<data::LaneInlet> inlet;

   private:
    const core::Ticket& ticket() const { return pull_.spec().tickets[index_]; }

    // Makes a callback do nothing once the pull has stopped or started again.
    template <typename Callback>
    auto InThisSession(const Callback& callback) {
      return [this, weak = run_.weak_from_this(), restarts = restarts_,
              callback](auto&& result) {
        const auto alive = weak.lock();
        if (alive != nullptr && restarts == restarts_ && session() != nullptr &&
            !pull_.stopping())
          callback(std::forward<decltype(result)>(result));
      };
    }

    void OnConnected() override {
      if (pull_.stopping()) return;
      session()->pools().Negotiate(
          ticket(), pull_.spec().pool,
          InThisSession([this](const auto& agreed) {
            if (!agreed.ok()) return pull_.OnLost(index_, agreed.status());
            core::Terms terms =
                asked_
                    .emplace(session()->pools().TermsFor(
                        ticket(), agreed->plan, run_.destination_, pull_.spec(),
                        session()->lanes().group()))
                    .terms;
            digests_ = terms.digests || pull_.spec().verify;
            pull_.OnNegotiated(index_, std::move(terms));
          }));
    }

    void OnReply(const v1::Reply& reply) override {
      if (!reply.has_grant()) return pull_.OnReply(index_, reply);
      // The pull keeps to its first grant. Once it stops, its pool may close.
      const auto asked = std::exchange(asked_, std::nullopt);
      if (!asked || pull_.stopping()) return;
      const v1::Open& open = asked->terms.open;
      if (PullerLanes& lanes = session()->lanes();
          lanes.Join(open.lanes(), reply.grant().lane_secret()) &&
          !core::AllowsReadInPlace(reply.grant()) &&
          !reply.grant().has_slots()) {
        inlet.emplace(run_.owner_.environment_.executor, run_.destination_,
                      lanes.holder(), digests_);
        return pull_.OnReply(index_, reply, core::Reach{.lanes = open.lanes()});
      }
      session()->pools().ReadersFor(
          ticket().origin.pool, run_.destination_, *asked, reply.grant(),
          InThisSession([this, reply](RemotePools::Readers made) {
            readers = std::move(made);
            std::optional<core::Reach> reach;
            if (readers.pool != nullptr) {
              reach = {.transport = readers.pool->transport(),
                       .joint = readers.pool->joint()};
              pool_readers.push_back(readers.pool);
            }
            if (readers.slots != nullptr) {
              slots_ = reply.grant().slots();
              reach = {readers.slots->transport(), slots_.id()};
            }
            pull_.OnReply(index_, reply, reach);
          }));
    }

    void OnStaged(uint64_t id, const v1::Staged& staged,
                  const data::SlotReader::Lease& lease) override {
      if (pull_.stopping()) return;
      const auto reader = readers.slots;
      if (reader == nullptr || staged.slot().slots() != slots_.id() ||
          staged.slot().index() >= slots_.count() ||
          staged.bytes() > slots_.slot_bytes()) {
        return pull_.OnLost(
            index_,
            absl::DataLossError(
                "a chunk is said to be in a slot that it does not have"));
      }
      // The reader goes with the pull, and when that starts again.
      reader->Read(size_t{staged.slot().index()} * slots_.slot_bytes(),
                   staged.bytes(), lease,
                   [this, id, staged](const std::byte* payload,
                                      std::shared_ptr<const void> kept) {
                     pull_.OnChunk(index_, id,
                                   {{id, {staged.from(), staged.to()}},
                                    {payload, staged.bytes()},
                                    std::move(kept)});
                   });
    }

    int64_t OnAnnounced(const core::ChunkHeader& header,
                        const transport::Lanes::Handlers::Then& then) override {
      const std::optional<core::Task> task =
          pull_.OnAnnounced(index_, header.id % core::kPullIds, header.slice);
      if (!task) {
        then(nullptr);
        return 0;
      }
      session()->Track(task->urgency);
      inlet->Receive(header.id, *task, then, run_.WhenWritten(*task));
      if (pull_.stopping() || !pull_.Granted(index_)) inlet->Recall();
      return task->bytes;
    }

    void OnChunk(uint64_t id, const core::Chunk& chunk) override {
      pull_.OnChunk(index_, id, chunk);
    }
    void OnSilence() override { pull_.OnStalled(index_, silent()); }
    void OnLost(const absl::Status& why) override { pull_.OnLost(index_, why); }

    bool Restart(bool closed) override {
      if ((!closed && pull_.Granted(index_)) || !pull_.Restart(index_))
        return false;
      ++restarts_;
      asked_.reset();
      readers = {};
      return true;
    }

    Run& run_;
    core::Pull& pull_;
    const int index_;
    int restarts_ = 0;
    std::optional<RemotePools::Asked> asked_;  // Until it is granted.
    v1::Slots slots_;
    bool digests_ = false;
  };

  void ClaimUnopened() {
    const core::PullSpec& spec = pull_.spec();
    for (int i = 0; i < spec.tickets.size(); ++i) {
      if (!pull_.Opened(i))
        owner_.requests_.Claim(spec.tickets[i], spec.pool->rank,
                               spec.pool->ranks);
    }
  }

  data::Done WhenWritten(const core::Task& task,
                         std::shared_ptr<const void> held = nullptr) {
    return [self = shared_from_this(), task,
            held = std::move(held)](const absl::Status& status) {
      self->pull_.OnWritten(task, status);
    };
  }

  void Send(int source, v1::Request request) override {
    sources_[source].Send(std::move(request));
  }

  bool Read(int source, const core::Task& task) override {
    const auto& reader = sources_[source].readers.pool;
    return reader->Read(task, WhenWritten(task, reader));
  }

  bool Unpack(int source, const core::Task& task,
              const core::Chunk& chunk) override {
    PullerSession& session = *sources_[source].session();
    session.Track(task.urgency);
    data::DeviceQueue& queue = *destination_.queue;
    if (chunk.slot != nullptr) {
      const bool by_nic =
          sources_[source].readers.slots->transport() == Transport::kRdma;
      queue.UnpackSlot(task, chunk.payload.data(), by_nic,
                       WhenWritten(task, chunk.slot));
      return false;
    }
    return queue.Unpack(task, chunk.payload,
                        queue.host_accessible()
                            ? nullptr
                            : WhenWritten(task, session.HoldCredit()));
  }

  bool Zero(const plan::Copies& copies, const core::Task& task) override {
    return destination_.queue->Write(task, copies, WhenWritten(task));
  }

  void Recall(int source) override {
    if (source < sources_.size() && sources_[source].inlet)
      sources_[source].inlet->Recall();
  }

  void OnStopping() override {
    destination_.queue->Drop(pull_.spec().id);
    for (const Source& source : sources_) {
      for (const auto& weak : source.pool_readers) {
        if (const auto reader = weak.lock()) reader->Stop(pull_.spec().id);
      }
    }
  }

  uint64_t ChunksFrom(int source) const override {
    const PullerSession* session = sources_[source].session();
    return session != nullptr ? session->chunks_received() : 0;
  }

  void OnLayers(int layers) override { observer_.layers(layers); }

  void OnFinal(absl::StatusOr<Report> result) override {
    deadline_.Cancel();
    claims_.Cancel();
    succeeded_ = result.ok();
    // The pull is still at work on the stack, so it is destroyed later.
    owner_.environment_.executor.Post([self = shared_from_this()] {});
    owner_.runs_.erase(pull_.spec().id);
    std::exchange(observer_, {}).done(std::move(result));
    for (Source& source : sources_) {
      if (source.session() != nullptr)
        source.session()->Track({.order = pull_.spec().id});
      source.Leave();
      source.readers.slots.reset();
    }
  }

  void Release(int source) override {
    const core::PullSpec& spec = pull_.spec();
    owner_.requests_.Release(spec.tickets[source], spec.pool->rank,
                             spec.pool->ranks, succeeded_);
  }

  PullDriver& owner_;
  const data::LocalPool destination_;
  Observer observer_;
  core::Pull pull_;
  Executor::Timer deadline_;
  Executor::Timer claims_;
  bool succeeded_ = false;
  std::deque<Source> sources_;
};

void PullDriver::Start(core::PullSpec spec, data::LocalPool destination,
                       Observer observer) {
  const uint64_t id = spec.id;
  spec.slice_bytes = destination.queue->sizes().slice;
  const auto run = std::make_shared<Run>(
      *this, std::move(spec), std::move(destination), std::move(observer));
  runs_[id] = run;
  run->Start();
}

void PullDriver::OnPagesFree(uint64_t id, const absl::Status& status) {
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  core::Pull& pull = found->second->pull();
  status.ok() ? pull.OnPagesFree() : pull.Fail(status);
}

void PullDriver::WantLayers(uint64_t id) {
  if (const auto found = runs_.find(id); found != runs_.end())
    found->second->pull().WantLayers();
}

void PullDriver::Cancel(uint64_t id) {
  if (const auto found = runs_.find(id); found != runs_.end()) {
    found->second->pull().Fail(absl::CancelledError("the pull was cancelled"));
  }
}

void PullDriver::CancelPool(uint32_t pool) {
  for (const auto& [id, run] : std::map(runs_)) {
    if (run->pull().spec().pool->id() == pool) {
      run->pull().Fail(absl::CancelledError("the pull's pool was closed"));
    }
  }
}

void PullDriver::ForEach(
    absl::FunctionRef<bool(const core::Pull&)> visit) const {
  for (const auto& [id, run] : runs_) {
    if (!visit(run->pull())) return;
  }
}

}  // namespace kvferry::session
