#include "agent/data/joint_read.h"

#include <algorithm>
#include <set>
#include <utility>

namespace kvferry::data {
namespace {

// Of the source. One core's cache holds it while every rank takes its tokens.
constexpr int64_t kTurnBytes = 512 << 10;
// One batch of turns runs while the next waits, so the copy threads never idle.
constexpr int kBatchesInFlight = 2;
// The ranks hear of a grant or of ready layers within about this of each other.
constexpr std::chrono::microseconds kWaitForOthers{300};

// A turn ends with a page, unless the page is larger than a turn.
int64_t EndOfTurn(const kernels::Copy& copy) {
  const int64_t first = copy.source.PositionOf(0);
  const int64_t page = copy.op->source().page_size;
  const int64_t tokens =
      std::max<int64_t>(1, kTurnBytes / SourceTokenBytes(*copy.op));
  return tokens < page ? first + tokens : (first / page + tokens / page) * page;
}

}  // namespace

// One rank's task, which batches take from its start.
struct RankTask {
  bool taken() const { return next == copies.size(); }
  const kernels::Copy& copy() const { return copies[next]; }

  // How far it has come: there is one copy for each step.
  std::pair<int64_t, int64_t> Place() const {
    return {first_step + next, copy().source.PositionOf(0)};
  }

  bool InLayerOf(const RankTask& other) const {
    const kernels::Copy& theirs = other.copy();
    return copy().source.base == theirs.source.base &&
           copy().op->source() == theirs.op->source() &&
           copy().op->shape() == theirs.op->shape() &&
           pages->serial == other.pages->serial &&
           pages->process == other.pages->process;
  }

  // The part of its next copy that lies before this position of the source.
  kernels::Copy TakeBefore(int64_t end) {
    kernels::Copy& rest = copies[next];
    kernels::Copy part = rest;
    part.tokens = rest.source.CountBefore(end, rest.tokens);
    rest.source.first += part.tokens;
    rest.destination.first += part.tokens;
    rest.tokens -= part.tokens;
    next += rest.tokens == 0;
    return part;
  }

  core::Task task;
  const HostPages* pages;  // `done` keeps them.
  Done done;
  plan::Copies copies;
  int64_t first_step = 0;
  size_t next = 0;
  int batches = 0;  // That have begun with some of its copies, and not ended.
  absl::Status status;
};
using RankTaskPtr = std::shared_ptr<RankTask>;

class JointRead : public std::enable_shared_from_this<JointRead> {
 public:
  JointRead(Executor& executor, DeviceQueue& queue)
      : executor_(executor),
        queue_(queue),
        patience_(executor, [this] { Pump(); }) {}

  void Add(RankTaskPtr rank) {
    waiting_.push_back(std::move(rank));
    PumpOnceAllAreHere();
  }

  void Drop(uint64_t order) {
    std::erase_if(waiting_, [&](const RankTaskPtr& rank) {
      if (rank->task.urgency.order != order) return false;
      rank->status.Update(absl::CancelledError());
      rank->next = rank->copies.size();
      if (rank->batches == 0)
        executor_.Post([rank] { rank->done(rank->status); });
      return true;
    });
    if (waiting_.empty()) patience_.Cancel();
  }

  size_t seats = 0;
  double share_of_all = 0;
  std::set<const plan::Geometry*> pools;  // All that have ever had a seat.

 private:
  using Batch = std::vector<RankTaskPtr>;

  void PumpOnceAllAreHere() {
    if (waiting_.empty() || batches_ == kBatchesInFlight) return;
    std::set<uint64_t> pulls;
    for (const RankTaskPtr& one : waiting_)
      pulls.insert(one->task.urgency.order);
    if (pulls.size() >= seats) return Pump();
    patience_.SetBy(executor_.clock().Now() + kWaitForOthers);
  }

  // A batch is cut only when its turn on the device comes. So it has the ranks
  // that have joined by then, and one that is dropped has taken nothing.
  void Pump() {
    patience_.Cancel();
    while (batches_ < kBatchesInFlight && !waiting_.empty()) {
      ++batches_;
      const auto batch = std::make_shared<Batch>();
      queue_.Call(
          waiting_.front()->task.urgency,
          [this, batch] { return CutBatch(*batch); },
          [self = shared_from_this(), batch](const absl::Status& status) {
            self->OnEnded(*batch, status);
          });
    }
  }

  DeviceQueue::Parts CutBatch(Batch& batch) {
    DeviceQueue::Parts turns;
    for (int64_t room = queue_.sizes().slice; room > 0 && !waiting_.empty();)
      turns.push_back(CutTurn(batch, room));
    return turns;
  }

  // The rank that is furthest behind leads, so that it catches up.
  DeviceQueue::Part CutTurn(Batch& batch, int64_t& room) {
    const RankTask& leader =
        **std::ranges::min_element(waiting_, {}, &RankTask::Place);
    Batch abreast;
    std::ranges::copy_if(
        waiting_, std::back_inserter(abreast),
        [&](const RankTaskPtr& rank) { return rank->InLayerOf(leader); });
    std::ranges::sort(abreast, {}, &RankTask::Place);
    const int64_t first = leader.Place().second;
    const int64_t end = EndOfTurn(leader.copy());
    room -= (end - first) * SourceTokenBytes(*leader.copy().op);

    plan::Copies copies;
    for (const RankTaskPtr& rank : abreast) {
      const int64_t position = rank->Place().second;
      if (position < first || position >= end) continue;
      copies.push_back(rank->TakeBefore(end));
      if (std::ranges::find(batch, rank) != batch.end()) continue;
      batch.push_back(rank);
      ++rank->batches;
    }
    queue_.Count(copies);
    std::erase_if(waiting_, std::mem_fn(&RankTask::taken));
    return [&run = leader.pages->run, copies = std::move(copies),
            stores = StoresFor(leader.task)] { return run(copies, stores); };
  }

  void OnEnded(const Batch& batch, const absl::Status& status) {
    for (const RankTaskPtr& rank : batch) {
      rank->status.Update(status);
      if (--rank->batches == 0 && rank->taken())
        std::exchange(rank->done, nullptr)(rank->status);
    }
    --batches_;  // Only now, so that the tasks that follow go together.
    PumpOnceAllAreHere();
  }

  Executor& executor_;
  DeviceQueue& queue_;
  std::vector<RankTaskPtr> waiting_;  // Those with copies left, oldest first.
  int batches_ = 0;
  Executor::Timer patience_;
};

class Seat::Reader final : public PoolReader {
 public:
  Reader(std::shared_ptr<Seat> seat, HostPages pages)
      : seat_(std::move(seat)), pages_(std::move(pages)) {}

  Transport transport() const override { return Transport::kShm; }
  bool joint() const override { return true; }

  bool Read(const core::Task& task, Done done) override {
    auto rank =
        std::make_shared<RankTask>(RankTask{task, &pages_, std::move(done)});
    task.Read(pages_.regions, rank->copies);
    rank->first_step =
        &task.walk->StepAt(task.slice.from) - task.walk->plan().steps.data();
    seat_->read_->Add(std::move(rank));
    return false;
  }

  void Stop(uint64_t order) override { seat_->read_->Drop(order); }

 private:
  const std::shared_ptr<Seat> seat_;
  const HostPages pages_;
};

Seat::Seat(std::shared_ptr<JointRead> read, double share)
    : read_(std::move(read)), share_(share) {
  ++read_->seats;
  read_->share_of_all += share_;
}

Seat::~Seat() {
  --read_->seats;
  read_->share_of_all -= share_;
}

bool Seat::alone() const { return read_->seats == 1; }

double Seat::share_of_all() const { return read_->share_of_all; }

std::unique_ptr<PoolReader> Seat::ReaderOf(std::shared_ptr<Seat> seat,
                                           HostPages pages) {
  return std::make_unique<Reader>(std::move(seat), std::move(pages));
}

double ShareOfPages(const plan::Plan& plan) {
  const plan::Geometry& source = *plan.source;
  if (plan.destination->tokens.block >= source.page_size * source.tokens.ranks)
    return 1;
  return static_cast<double>(plan.tokens.total()) /
         source.tokens.Before(plan::kMaxTokens);
}

std::shared_ptr<Seat> JointReads::SeatFor(const core::Key& offer,
                                          const plan::Plan& plan,
                                          DeviceQueue& queue) {
  const double share = ShareOfPages(plan);
  if (plan.steps.empty() || share == 0 || share == 1 ||
      !queue.host_accessible())
    return nullptr;
  std::weak_ptr<JointRead>& known = (*reads_)[offer];
  std::shared_ptr<JointRead> read = known.lock();
  // Those who are ahead wait for a newcomer. So each pool comes only once, or a
  // stream of pulls of one offer would let none end.
  const plan::Geometry* const pool = plan.destination.get();
  if (read == nullptr || read->pools.contains(pool)) {
    known = read = {new JointRead(executor_, queue),
                    [reads = reads_, offer](JointRead* ended) {
                      const auto latest = reads->find(offer);
                      if (latest != reads->end() && latest->second.expired())
                        reads->erase(latest);
                      delete ended;
                    }};
  }
  read->pools.insert(pool);
  return std::make_shared<Seat>(std::move(read), share);
}

}  // namespace kvferry::data
