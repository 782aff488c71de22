// A pull's jobs, which move its bytes.
#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/pull.h"

namespace kvferry::core {
namespace {

// One read runs while the next waits, so the copy threads never idle.
constexpr int kReadsInFlight = 2;
// Far more than any window lets overtake a chunk.
constexpr size_t kMaxSlicesAhead = 1 << 16;

}  // namespace

void Pull::StartJob(plan::Share share) {
  if (jobs_.size() + 1 == kTableId)
    return Stop(Exhausted("too many of the pull's sources failed"));
  const Source& source = sources_[share.source];
  jobs_.push_back(
      {share.source,
       std::make_shared<plan::Walk>(share.plan, std::move(share.tokens)),
       clock_.Now()});
  jobs_.back().reads = source.in_place.has_value();
  if (source.in_place) return;
  const plan::TokenSet& tokens = jobs_.back().walk->tokens();
  v1::Fetch fetch;
  fetch.set_serial(source.serial);
  fetch.set_destination_id(spec_.pool->id());
  fetch.set_begin(tokens.begin);
  fetch.set_end(tokens.end);
  fetch.set_verify(source.digests);
  fetch.set_slots(source.slots);
  fetch.set_lanes(source.lanes);
  if (share.plan != source.plan) {
    for (const plan::Heads& heads : share.plan->selection) {
      v1::Fetch::Heads& added = *fetch.add_selection();
      added.set_first(heads.first);
      added.set_count(heads.count);
    }
  }
  if (tokens.residues.total() != source.plan->tokens.total()) {
    fetch.set_period(tokens.residues.period());
    for (const plan::Slice& run : tokens.residues.runs()) {
      fetch.add_runs(run.from);
      fetch.add_runs(run.to);
    }
  }
  SendFetch(share.source, jobs_.size(), std::move(fetch));
}

int64_t Pull::EndOfReady(const Job& job) const {
  const Source& source = sources_[job.source];
  return job.walk->EndOfReady(source.ready_tokens, source.ready_layers);
}

void Pull::StopFetch(int index) {
  const Job& job = jobs_[index];
  if (job.state == Job::State::kRunning && !sources_[job.source].in_place)
    SendStop(job.source, index + 1);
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

void Pull::OnChunk(int index, uint64_t id, const Chunk& chunk) {
  if (state_ != State::kMoving) return;
  own_chunks_ += index == awaited_source_;
  Source& source = sources_[index];
  absl::Status status;
  if (source.in_place) {
    if (id == kTableId) status = source.in_place->OnChunk(chunk);
  } else if (Job* job = FindJob(index, id)) {
    const plan::Slice& slice = chunk.header.slice;
    if (!Fits(*job, slice) || job->walk->Bytes(slice) != chunk.payload.size()) {
      status = absl::DataLossError(
          Cat("a chunk of ", chunk.payload.size(), " bytes, for the positions ",
              static_cast<uint64_t>(slice.from), " to ",
              static_cast<uint64_t>(slice.to),
              ", does not fit its place in the transfer"));
    } else if (source.digests && chunk.slot == nullptr) {
      status = CheckDigest(chunk);
    }
    if (status.ok() && job->received.Add(slice)) {
      job->reads |= chunk.slot != nullptr;
      const Task& task = NextTask(id - 1, slice);
      Account(task, effects_.Unpack(index, task, chunk));
    }
  }
  if (!status.ok()) Lose(index, status);
  Advance();
}

std::optional<Task> Pull::OnAnnounced(int index, uint64_t id,
                                      const plan::Slice& slice) {
  Job* job = state_ == State::kMoving && sources_[index].lanes != 0
                 ? FindJob(index, id)
                 : nullptr;
  if (job == nullptr) return std::nullopt;
  own_chunks_ += index == awaited_source_;
  std::optional<Task> task;
  if (!Fits(*job, slice)) {
    Lose(index,
         absl::DataLossError("a chunk does not fit its place in the transfer"));
  } else if (job->received.Add(slice)) {
    task = NextTask(id - 1, slice);
    Account(*task, /*ended=*/false);
  }
  Advance();
  return task;
}

bool Pull::Fits(const Job& job, const plan::Slice& slice) {
  return slice.from >= 0 && slice.from < slice.to &&
         slice.to <= job.walk->size() &&
         job.received.slices_ahead() <= kMaxSlicesAhead;
}

const Task& Pull::NextTask(int index, const plan::Slice& slice) {
  Job& job = jobs_[index];
  const Source& source = sources_[job.source];
  job.next = std::max(job.next, slice.to);
  const int64_t ready = std::max(job.next, EndOfReady(job));
  Task& task = job.task;
  if (task.pool == nullptr) {
    task = {.pool = spec_.pool,
            .table = table_,
            .source_table = source.in_place
                                ? source.in_place->Upto(job.walk->tokens().end)
                                : nullptr,
            .walk = job.walk,
            .job = index};
  }
  task.slice = slice;
  task.bytes = job.walk->Bytes(slice);
  task.urgency = {spec_.id, job.resumed, spec_.deadline,
                  job.walk->Bytes({job.next, ready})};
  return task;
}

void Pull::Account(const Task& task, bool ended) {
  Job& job = jobs_[task.job];
  writes_ += !ended;
  job.writes += !ended;
  if (ended) job.written.Add(task.slice);
}

void Pull::OnWritten(const Task& task, const absl::Status& status) {
  --writes_;
  if (task.job < 0) {
    erasing_ = false;
  } else {
    --jobs_[task.job].writes;
    if (status.ok()) jobs_[task.job].written.Add(task.slice);
  }
  if (task.job >= 0 && (absl::IsUnavailable(status) ||
                        absl::IsAborted(status) || absl::IsDataLoss(status))) {
    const Job& job = jobs_[task.job];
    if (stopping() || job.state >= Job::State::kDone) return Advance();
    if (!absl::IsUnavailable(status)) {
      Lose(job.source, status);
    } else {
      FailJobs(job.source);
      sources_[job.source].state = Source::State::kBroken;
    }
  } else if (!status.ok()) {
    Stop(status);
  }
  Advance();
}

void Pull::Move() {
  if (!waiting_.empty()) StartWhatIsReady();
  // Replace appends jobs, which this loop then drives too.
  for (int i = first_open_; i < jobs_.size() && state_ == State::kMoving; ++i) {
    if (jobs_[i].state == Job::State::kRunning) Drive(i);
    const Job& job = jobs_[i];
    if (job.state == Job::State::kFailed ||
        (job.state < Job::State::kDone && sources_[job.source].stalled)) {
      Replace(i);
    }
    first_open_ += i == first_open_ && (job.state == Job::State::kDone ||
                                        job.state == Job::State::kReplaced);
  }
  if (state_ != State::kMoving) return;
  if (!erasing_ && waiting_.empty() && first_open_job() == jobs_.end())
    return Stop(absl::OkStatus());
  PublishLayers();
}

void Pull::ReadInPlace(int index) {
  Job& job = jobs_[index];
  Source& source = sources_[job.source];
  GrantedTable& table = *source.in_place;
  if (table.unasked())
    SendFetch(job.source, kTableId, table.Fetch(source.digests));
  if (table.Upto(job.walk->tokens().end) == nullptr) return;
  const int64_t limit = EndOfReady(job);
  if (job.writes == 0) job.resumed = clock_.Now();
  while (job.next < limit && job.writes < kReadsInFlight) {
    const Task& task =
        NextTask(index, job.walk->Cut(job.next, limit, spec_.slice_bytes));
    Account(task, effects_.Read(job.source, task));
  }
}

void Pull::Drive(int index) {
  Job& job = jobs_[index];
  const Source& source = sources_[job.source];
  if (source.in_place) ReadInPlace(index);
  if (job.written.prefix() < job.walk->size()) {
    if (job.reads && layers_wanted_) CheckLayers(job);
    return;
  }
  // A source packs only while its offer holds. Of a read in place it knows
  // nothing, and it reuses the slots of a session that has ended. So it has to
  // be asked after the last byte.
  if (!job.reads) {
    job.state = Job::State::kDone;
    return;
  }
  job.state = Job::State::kConfirming;
  v1::Request request = RequestTo(job.source, index + 1);
  v1::Confirm& confirm = *request.mutable_confirm();
  confirm.set_serial(source.serial);
  if (source.in_place)
    confirm.set_bytes(job.walk->Bytes({0, job.walk->size()}));
  confirm.set_transport(std::string(Name(source.transport)));
  effects_.Send(job.source, std::move(request));
}

void Pull::CheckLayers(Job& job) {
  const int64_t read = job.written.prefix();
  if (job.check != 0 || last_check_ + 1 == kPullIds ||
      job.walk->DestinationLayersBefore(read) ==
          job.walk->DestinationLayersBefore(job.confirmed)) {
    return;
  }
  job.checked = read;
  job.check = ++last_check_;
  v1::Request request = RequestTo(job.source, job.check);
  request.mutable_confirm()->set_serial(sources_[job.source].serial);
  effects_.Send(job.source, std::move(request));
}

void Pull::PublishLayers() {
  if (erasing_) return;
  int layers = spec_.pool->geometry->layers.size();
  for (const plan::Share& share : waiting_)
    layers = std::min(layers, share.plan->steps.front().destination_layer);
  for (auto next = first_open_job(); next != jobs_.end(); ++next) {
    const Job& job = *next;
    if (job.state == Job::State::kFailed) return;
    if (job.state == Job::State::kReplaced) continue;
    const bool unconfirmed = job.reads && job.state != Job::State::kDone;
    layers = std::min(layers,
                      job.walk->DestinationLayersBefore(
                          unconfirmed ? job.confirmed : job.written.prefix()));
  }
  if (layers > layers_) effects_.OnLayers(layers_ = layers);
}

}  // namespace kvferry::core
