#include "tests/sim/decode.h"

#include <algorithm>
#include <set>

#include "agent/base/status.h"

namespace kvferry::sim {

// One pull, and the oracle's view of it.
class Decode::Run final : private core::Pull::Effects {
 public:
  Run(Decode& owner, const Request& request, std::vector<int32_t> table,
      bool keep)
      : owner_(owner),
        schedule_(owner.schedule_),
        request_(request),
        table_(std::move(table)),
        first_id_((owner.runs_.size() + 1) * core::kPullIds),
        pull_(MakeSpec(keep), schedule_.clock(), *this) {}

  core::Pull& pull() { return pull_; }

  void Start() {
    const core::PullSpec& spec = pull_.spec();
    for (int i = 0; i < spec.tickets.size(); ++i) Negotiate(i);
    for (int i = 0; i < spec.tickets.size(); ++i) {
      if (owner_.stalled_[i]) pull_.OnStalled(i, true);
    }
    if (uses_layers_) pull_.WantLayers();
    schedule_.At(spec.deadline, [this] { Stop([this] { pull_.Tick(); }); });
    if (gated_) {
      schedule_.After(schedule_.Upto(30), [this] {
        gated_ = false;
        pull_.OnPagesFree();
      });
    }
    if (schedule_.Strikes(Fault::kCancel, 2)) {
      schedule_.After(schedule_.Upto(50), [this] {
        Stop([this] { pull_.Fail(absl::CancelledError("cancelled")); });
      });
    }
  }

  // A source that has granted nothing may get a second try, in a new session.
  void OnLost(int source) {
    if (schedule_.OneIn(2) || !pull_.Restart(source)) {
      return pull_.OnLost(source, Unavailable("the connection broke"));
    }
    schedule_.Count("started again in a new session");
    opened_.erase(source);
    Negotiate(source);
  }

  void OnReply(int source, v1::Reply reply) {
    reply.set_id(reply.id() - first_id_);
    if (reply.has_negotiated()) {
      const auto plan = test::PlanFrom(reply, *pull_.spec().pool);
      schedule_.Check(
          plan.ok() && (*plan)->digest == reply.negotiated().plan_digest(),
          "both sides make one plan");
      if (plan.ok()) pull_.OnNegotiated(source, *plan, "tcp");
      return;
    }
    if (reply.has_error() && !opened_.contains(source)) {
      return pull_.OnLost(source, core::StatusOf(reply));
    }
    const test::TestPool& from = owner_.connections_[source].prefill().pool();
    pull_.OnReply(
        source, reply,
        reply.has_grant() && owner_.maps_[source] ? from.Map() : nullptr);
  }

  // The chunk's bytes, and its credit, are held until its write has ended.
  void OnChunk(int source, const core::Chunk& chunk,
               std::shared_ptr<const void> hold) {
    staged_ = std::move(hold);
    pull_.OnChunk(source, chunk.header.id - first_id_, chunk);
    staged_.reset();
  }

  void CheckEnd() {
    schedule_.Check(final_, "every pull is final");
    schedule_.Check(
        releases_ == (pull_.spec().keep ? 0 : request_.tickets.size()),
        "a pull releases every ticket once, unless it keeps them");
  }

 private:
  core::PullSpec MakeSpec(bool keep) {
    const bool hurried = schedule_.Strikes(Fault::kShortTimeout, 2);
    const int usual = schedule_.faultless() ? 10'000 : 1000;
    core::PullSpec spec{
        .pool = owner_.pool_.pool(),
        .tickets = request_.tickets,
        .pages = {table_.begin(), table_.end()},
        .first_token = request_.first_token,
        .skip_tokens = schedule_.OneIn(3) ? schedule_.Below(kMaxTokens) : 0,
        .tag = schedule_.Strikes(Fault::kWrongTag, 3) ? "?" : request_.tag(),
        .lossy = true,  // Only of bits that no value has.
        .verify = schedule_.Has(Fault::kCorrupt) || schedule_.OneIn(6),
        .keep = keep,
        .gated = gated_,
        .started = schedule_.now(),
        .deadline =
            schedule_.now() + (hurried ? schedule_.Upto(60) : Millis(usual)),
        .slice_bytes = 64 << schedule_.Below(4)};
    if (schedule_.OneIn(3)) spec.tokens = request_.tokens - schedule_.Below(2);
    return spec;
  }

  void Negotiate(int source) {
    Send(source,
         test::NegotiateRequest(request_.tickets[source], *pull_.spec().pool));
  }

  // After `event`, the pull may only wait for the writes that it has started.
  void Stop(const std::function<void()>& event) {
    stopping_ = true;
    event();
    schedule_.Check(final_ || writes_ > 0, "a pull stops when it must");
    if (!final_) schedule_.Count("a pull waited for its writes");
  }

  // Whether the slots of the first `layers` layers hold what they should.
  bool Right(int layers) const {
    const test::TestPool& pool = owner_.pool_;
    const core::PullSpec& spec = pull_.spec();
    const int slots = pool.shape().slots;
    const int begin = std::max(spec.first_token, spec.skip_tokens);
    const int end = spec.tokens.value_or(request_.tokens);
    const size_t cells = pool.cells().size() / pool.shape().layers.size();
    bool right = true;
    for (int token = 0; token < table_.size() * slots; ++token) {
      const int entry = token / slots;
      if (table_[entry] < 0) continue;
      const bool written = begin < end && token >= spec.skip_tokens &&
                           entry >= begin / slots && entry <= (end - 1) / slots;
      for (const test::Cell& cell :
           std::span(pool.cells()).first(layers * cells)) {
        uint32_t wanted = written ? 0 : test::kJunk;
        if (token >= begin && token < end) {
          wanted = test::ValueOf(request_.id, token, cell);
        }
        right &= pool.Get(table_[entry], token % slots, cell) == wanted;
      }
    }
    return right;
  }

  void CheckSkippedSlots() const {
    const test::TestPool& pool = owner_.pool_;
    const int slots = pool.shape().slots;
    const int skipped =
        std::min<int>(pull_.spec().skip_tokens, table_.size() * slots);
    for (int token = 0; token < skipped; ++token) {
      const int page = table_[token / slots];
      for (const test::Cell& cell : pool.cells()) {
        schedule_.Check(
            page < 0 || pool.Get(page, token % slots, cell) == test::kJunk,
            "skipped slots stay as they were");
      }
    }
  }

  void Send(int source, v1::Request request) override {
    if (request.has_open()) opened_.insert(source);
    if (request.has_fetch() && wrote_) refetched_ = true;
    request.set_id(first_id_ + request.id());
    owner_.connections_[source].Send(std::move(request));
  }

  bool Copy(const plan::Copies& copies, const core::Write& write) override {
    schedule_.Check(!stopping_ && !gated_, "a write starts only when it may");
    wrote_ = true;
    const bool in_place = write.from == core::Write::From::kMapping;
    read_in_place_ |= in_place;
    if (!owner_.on_device_ && !(in_place && schedule_.OneIn(2))) {
      kernels::RunOnCpu(copies, kernels::Stores::kCached);
      return true;
    }
    ++writes_;
    schedule_.After(schedule_.DeviceDelay(), [this, copies, write,
                                              staged = staged_] {
      const bool fails = schedule_.Strikes(Fault::kDeviceError, 30);
      if (!fails) kernels::RunOnCpu(copies, kernels::Stores::kCached);
      --writes_;
      pull_.OnWritten(write, fails ? absl::InternalError("the device failed")
                                   : absl::OkStatus());
      schedule_.Check(final_ || writes_ > 0 || !stopping_,
                      "a stopped pull is final with its last write");
    });
    return false;
  }

  // An engine that waits for layers uses them at once, and some time later.
  void OnLayers(int layers) override {
    schedule_.Check(Right(layers), "a layer is right when it is reported");
    schedule_.Count(read_in_place_ ? "reported a layer that was read in place"
                                   : "reported a streamed layer");
    schedule_.After(schedule_.Upto(10), [this, layers] {
      schedule_.Check(final_ || Right(layers), "a reported layer stays right");
    });
  }

  void OnFinal(absl::StatusOr<Report> result) override {
    schedule_.Check(!std::exchange(final_, true), "a pull is final once");
    schedule_.Trace(result.status().ToString());
    schedule_.Count(
        Cat("pull ", absl::StatusCodeToString(result.status().code())));
    const bool right = Right(owner_.pool_.shape().layers.size());
    if (result.ok()) {
      schedule_.Check(right, "success means right");

      schedule_.Count(Cat(result->mode, " over ", result->transport));
      if (refetched_) schedule_.Count("succeeded through a copy of the heads");
    } else {
      schedule_.Check(!schedule_.faultless(), "with no fault, pulls succeed");
      schedule_.Check(!absl::IsFailedPrecondition(result.status()) || !wrote_,
                      "a refusal writes nothing");
      if (read_in_place_ && uses_layers_ && absl::IsAborted(result.status())) {
        schedule_.Count("an offer ended under a read in place, with a waiter");
      }
      CheckSkippedSlots();
    }
    owner_.Reuse(table_);
    if (pull_.spec().keep) {
      schedule_.Count("kept");
      schedule_.After(schedule_.Upto(20), [this] {
        owner_.Pull(request_, table_, /*keep=*/false);
      });
    }
  }

  void Release(int source) override {
    ++releases_;
    owner_.Release(request_, source);
  }

  Decode& owner_;
  Schedule& schedule_;
  const Request& request_;
  const std::vector<int32_t> table_;
  const uint64_t first_id_;
  const bool uses_layers_ = schedule_.OneIn(2);
  bool gated_ = schedule_.OneIn(4);
  core::Pull pull_;
  std::shared_ptr<const void> staged_;
  std::set<int> opened_;
  int writes_ = 0;  // On the device.
  int releases_ = 0;
  bool wrote_ = false;
  bool refetched_ = false;
  bool read_in_place_ = false;
  bool stopping_ = false;
  bool final_ = false;
};

Decode::Decode(Schedule& schedule, test::PoolShape shape,
               std::deque<Prefill>& prefills)
    : Engine(schedule, std::move(shape), /*id=*/99),
      on_device_(schedule.OneIn(2)),
      stalled_(prefills.size()) {
  for (int i = 0; i < prefills.size(); ++i) {
    maps_.push_back(!schedule.OneIn(5));
    const auto lost = [this, i] {
      for (const auto& run : runs_) run->OnLost(i);
    };
    const auto stalled = [this, i](bool silent) {
      stalled_[i] = silent;
      for (const auto& run : runs_) run->pull().OnStalled(i, silent);
    };
    connections_.emplace_back(
        schedule, prefills[i],
        Connection::Handlers{
            [this, i](const v1::Frame& frame) { OnFrame(i, frame); }, lost,
            stalled});
  }
}

Decode::~Decode() = default;

void Decode::Serve(const Request& request) {
  const bool queues = schedule_.OneIn(4);
  for (int i = 0; queues && i < connections_.size(); ++i) {
    v1::Request renew;
    *renew.mutable_offer() = core::RefOf(request.tickets[i]);
    renew.mutable_renew();
    connections_[i].Send(std::move(renew));
  }
  schedule_.After(schedule_.Upto(queues ? 40 : 5), [this, &request] {
    if (!schedule_.OneIn(8)) {
      return Pull(request, TakePages(request), /*keep=*/schedule_.OneIn(6));
    }
    for (int i = 0; i < connections_.size(); ++i) Release(request, i);
  });
}

void Decode::Pull(const Request& request, std::vector<int32_t> table,
                  bool keep) {
  runs_.push_back(
      std::make_unique<Run>(*this, request, std::move(table), keep));
  runs_.back()->Start();
}

void Decode::Release(const Request& request, int source) {
  connections_[source].Send(test::ReleaseRequest(
      request.tickets[source], pool_.shape().rank, pool_.shape().ranks));
}

void Decode::OnFrame(int source, const v1::Frame& frame) {
  const auto find = [&](uint64_t id) {
    const uint64_t index = id / core::kPullIds - 1;
    return index < runs_.size() ? runs_[index].get() : nullptr;
  };
  if (frame.has_reply()) {
    if (Run* run = find(frame.reply().id()))
      run->OnReply(source, frame.reply());
    return;
  }
  Connection& connection = connections_[source];
  const std::shared_ptr<const std::string> staged(
      new std::string(frame.chunk()),
      [this, &connection, peer = connection.peer()](const std::string* bytes) {
        delete bytes;
        if (schedule_.broken().empty()) connection.Consumed(peer);
      });
  const core::Chunk chunk = *core::Chunk::Parse(test::AsBytes(*staged));
  if (Run* run = find(chunk.header.id)) run->OnChunk(source, chunk, staged);
}

void Decode::CheckEnd() {
  for (const auto& run : runs_) run->CheckEnd();
  runs_.clear();
  schedule_.Check(pool_.pool().use_count() == 1, "nothing holds the pool");
  CheckOnlyJunkIsLeft();
}

}  // namespace kvferry::sim
