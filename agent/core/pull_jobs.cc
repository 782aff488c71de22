// A pull's jobs: dealing them out, moving their bytes, and replacing them.
#include <algorithm>
#include <array>
#include <set>

#include "agent/base/status.h"
#include "agent/core/pull.h"
#include "agent/plan/cover.h"

namespace kvferry::core {
namespace {

// One read runs while the next waits, so the copy threads never idle.
constexpr int kReadsInFlight = 2;
// Far more than any window lets overtake a chunk.
constexpr size_t kMaxSlicesAhead = 1 << 16;

int CostOf(std::string_view transport) {
  constexpr std::array<std::string_view, 5> kRising = {"cuda-ipc", "shm",
                                                       "rdma", "tcp", "grpc"};
  return std::find(kRising.begin(), kRising.end(), transport) - kRising.begin();
}

}  // namespace

absl::StatusOr<std::vector<plan::PlanPtr>> Pull::Deal(
    const plan::Selection& wanted, bool use_stalled) const {
  std::vector<plan::PlanPtr> plans;
  for (const Source& source : sources_) {
    const bool usable = source.state == Source::State::kGranted &&
                        (use_stalled || !source.stalled);
    plans.push_back(usable ? source.plan : nullptr);
  }
  return plan::Cover(*spec_.pool->geometry, wanted, plans, spec_.pool->rank);
}

void Pull::StartJobs(const std::vector<plan::PlanPtr>& shares) {
  for (int i = 0; i < shares.size(); ++i) {
    if (shares[i] == nullptr) continue;
    if (jobs_.size() + 1 == kPullIds / 2) {
      return Stop(Exhausted("too many of the pull's sources failed"));
    }
    jobs_.push_back({i, plan::Walk(shares[i], begin_, end_)});
    const Source& source = sources_[i];
    if (source.mapping != nullptr) continue;
    v1::Request request = RequestTo(i, jobs_.size());
    v1::Fetch& fetch = *request.mutable_fetch();
    fetch.set_serial(source.serial);
    fetch.set_destination_id(spec_.pool->id());
    fetch.set_begin(begin_);
    fetch.set_end(end_);
    fetch.set_verify(source.digests);
    if (shares[i] != source.plan) {
      for (const plan::Heads& heads : shares[i]->selection) {
        v1::Fetch::Heads& added = *fetch.add_selection();
        added.set_first(heads.first);
        added.set_count(heads.count);
      }
    }
    effects_.Send(i, std::move(request));
  }
}

void Pull::StopFetch(int index) {
  const Job& job = jobs_[index];
  if (job.state != Job::State::kRunning ||
      sources_[job.source].mapping != nullptr) {
    return;
  }
  v1::Request request;
  request.set_id(index + 1);
  request.mutable_stop();
  effects_.Send(job.source, std::move(request));
}

Pull::Job* Pull::FindJob(int source, uint64_t id) {
  if (id == 0) return nullptr;
  const auto job = id <= jobs_.size()
                       ? jobs_.begin() + (id - 1)
                       : std::ranges::find(jobs_, id, &Job::check);
  const bool open = job != jobs_.end() && job->source == source &&
                    job->state < Job::State::kDone;
  return open ? &*job : nullptr;
}

void Pull::OnChunk(int source, uint64_t id, const Chunk& chunk) {
  Job* job = state_ == State::kMoving ? FindJob(source, id) : nullptr;
  if (job == nullptr || sources_[source].mapping != nullptr) return;
  const plan::Slice& slice = chunk.header.slice;
  if (slice.from < 0 || slice.from >= slice.to || slice.to > job->walk.size() ||
      job->walk.Bytes(slice) != chunk.payload.size() ||
      job->received.slices_ahead() > kMaxSlicesAhead) {
    Lose(source, absl::DataLossError(
                     Cat("a chunk of ", chunk.payload.size(),
                         " bytes does not fit its place in the transfer")));
  } else if (sources_[source].digests && Digest(chunk) != chunk.header.digest) {
    Lose(source, absl::DataLossError(
                     Cat("digest mismatch: a chunk of ", chunk.payload.size(),
                         " bytes was damaged on the way; pull again")));
  } else if (job->received.Add(slice)) {
    copies_.clear();
    job->walk.Unpack(slice, chunk.payload.data(), pages(), copies_);
    Start({Write::From::kChunk, static_cast<int>(id - 1), slice,
           static_cast<int64_t>(chunk.payload.size())});
  }
  Advance();
}

void Pull::Start(Write write) {
  if (write.job >= 0) {
    const plan::Walk& walk = jobs_[write.job].walk;
    write.total_bytes = walk.Bytes({0, walk.size()});
    write.source = jobs_[write.job].source;
  }
  const bool ended = effects_.Copy(copies_, write);
  writes_ += !ended;
  if (write.job < 0) {
    erasing_ = !ended;
  } else if (ended) {
    jobs_[write.job].written.Add(write.slice);
  } else {
    ++jobs_[write.job].writes;
  }
}

void Pull::OnWritten(const Write& write, const absl::Status& status) {
  --writes_;
  if (write.job < 0) {
    erasing_ = false;
  } else {
    --jobs_[write.job].writes;
    jobs_[write.job].written.Add(write.slice);
  }
  if (!status.ok()) Stop(status);
  Advance();
}

void Pull::Move() {
  bool done = !erasing_;
  // Replace appends jobs, which this loop then drives too.
  for (int i = 0; i < jobs_.size() && state_ == State::kMoving; ++i) {
    if (jobs_[i].state == Job::State::kRunning) Drive(i);
    const Job& job = jobs_[i];
    if (job.state == Job::State::kFailed ||
        (job.state < Job::State::kDone && sources_[job.source].stalled)) {
      Replace(i);
    }
    done &=
        job.state == Job::State::kDone || job.state == Job::State::kReplaced;
  }
  if (state_ != State::kMoving) return;
  if (done) return Stop(absl::OkStatus());
  PublishLayers();
}

void Pull::Drive(int index) {
  Job& job = jobs_[index];
  const Source& source = sources_[job.source];
  if (source.mapping != nullptr) {
    const int64_t limit = job.walk.EndOfSourceLayers(source.ready_layers);
    while (job.next < limit && job.writes < kReadsInFlight) {
      const plan::Slice slice =
          job.walk.Cut(job.next, limit, spec_.slice_bytes);
      job.next = slice.to;
      copies_.clear();
      job.walk.Direct(slice, {source.mapping->regions, source.table.data()},
                      pages(), copies_);
      Start({Write::From::kMapping, index, slice, job.walk.Bytes(slice)});
    }
  }
  if (job.written.prefix() < job.walk.size()) {
    if (source.mapping != nullptr && layers_wanted_) CheckLayers(job);
    return;
  }
  // A source packs only while its offer holds. Of a read in place it knows
  // nothing, so it has to be asked after the last byte.
  if (source.mapping == nullptr) {
    job.state = Job::State::kDone;
    return;
  }
  job.state = Job::State::kConfirming;
  v1::Request request = RequestTo(job.source, index + 1);
  v1::Confirm& confirm = *request.mutable_confirm();
  confirm.set_serial(source.serial);
  confirm.set_bytes(job.walk.Bytes({0, job.walk.size()}));
  confirm.set_transport(source.mapping->transport);
  effects_.Send(job.source, std::move(request));
}

void Pull::CheckLayers(Job& job) {
  const int64_t read = job.written.prefix();
  if (job.check != 0 || last_check_ + 1 == kPullIds ||
      job.walk.DestinationLayersBefore(read) ==
          job.walk.DestinationLayersBefore(job.confirmed)) {
    return;
  }
  job.checked = read;
  job.check = ++last_check_;
  v1::Request request = RequestTo(job.source, job.check);
  request.mutable_confirm()->set_serial(sources_[job.source].serial);
  effects_.Send(job.source, std::move(request));
}

void Pull::Replace(int index) {
  Job& job = jobs_[index];
  const Source& source = sources_[job.source];
  const bool failed = job.state == Job::State::kFailed;
  // A late write of this job must not land on its replacement's bytes.
  if (job.writes > 0) return;
  // The engine may be using the published layers, and another source's bytes
  // could be wrong until it has confirmed them.
  const plan::Geometry& geometry = *spec_.pool->geometry;
  const plan::Plan& plan = job.walk.plan();
  plan::Selection rest = plan.selection;
  for (size_t i = 0; i < rest.size() && layers_ > 0; ++i) {
    if (geometry.planes[i].layer <= geometry.layers[layers_ - 1]) rest[i] = {};
  }
  const auto shares = Deal(rest, /*use_stalled=*/failed);
  if (!shares.ok()) {
    if (failed) Stop(source.error);
    return;
  }
  const auto next = std::ranges::lower_bound(plan.steps, layers_, {},
                                             &plan::Step::destination_layer);
  kept_bytes_ +=
      (end_ - begin_) *
      (next == plan.steps.end() ? plan.token_bytes : next->bytes_before);
  StopFetch(index);
  job.state = Job::State::kReplaced;
  StartJobs(*shares);
}

void Pull::PublishLayers() {
  if (erasing_) return;
  int layers = spec_.pool->geometry->layers.size();
  for (const Job& job : jobs_) {
    if (job.state == Job::State::kFailed) return;
    if (job.state == Job::State::kReplaced) continue;
    const bool unconfirmed = sources_[job.source].mapping != nullptr &&
                             job.state != Job::State::kDone;
    layers = std::min(layers,
                      job.walk.DestinationLayersBefore(
                          unconfirmed ? job.confirmed : job.written.prefix()));
  }
  if (layers > layers_) effects_.OnLayers(layers_ = layers);
}

Pull::Standing Pull::standing() const {
  Standing standing{state_ == State::kGathering ? "waiting"
                    : state_ == State::kMoving  ? "moving"
                                                : "stopping"};
  for (const Job& job : jobs_) {
    if (job.state == Job::State::kReplaced) continue;
    standing.bytes += job.walk.Bytes({0, job.walk.size()});
    standing.bytes_done += job.walk.Bytes({0, job.written.prefix()});
  }
  return standing;
}

Report Pull::MakeReport() const {
  Report report{.mode = std::string(Name(plan::Mode::kRelocate)),
                .reason = "there was nothing to move",
                .bytes = kept_bytes_,
                .seconds = Seconds(clock_.Now() - spec_.started),
                .tokens = end_};
  std::optional<std::pair<plan::Mode, int>> highest;
  const auto weigh = [&](const plan::Plan& plan, const Source& source) {
    const std::string& transport = source.mapping != nullptr
                                       ? source.mapping->transport
                                       : source.transport;
    const std::pair cost(plan.mode, CostOf(transport));
    if (highest && cost <= *highest) return;
    highest = cost;
    report.mode = Name(plan.mode);
    report.reason = plan.reason;
    report.transport = transport;
  };
  std::set<int> read;
  for (const Job& job : jobs_) {
    if (job.state != Job::State::kDone) continue;
    report.bytes += job.walk.Bytes({0, job.walk.size()});
    read.insert(job.source);
    weigh(job.walk.plan(), sources_[job.source]);
  }
  report.sources = read.size();
  for (const Source& source : sources_) {
    if (jobs_.empty() && source.state == Source::State::kGranted) {
      weigh(*source.plan, source);
    }
  }
  return report;
}

}  // namespace kvferry::core
