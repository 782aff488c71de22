// What a pull says of itself: what it waits for, why it is late, and how it
// went.
#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "agent/core/pull.h"

namespace kvferry::core {

std::pair<Stage, int> Pull::WaitsFor() const {
  if (state_ == State::kGathering) {
    Stage stage = Stage::kDevice;  // The caller's stream, if nothing else.
    for (const Source& source : sources_) {
      if (source.state >= Source::State::kGranted) continue;
      stage = std::min(stage, source.opened && !source.stalled
                                  ? Stage::kOffer
                                  : Stage::kConnection);
    }
    return {stage, -1};
  }
  const auto job = std::find_if(
      first_open_job(), jobs_.end(),
      [](const Job& one) { return one.state < Job::State::kDone; });
  if (stopping()) return {Stage::kDevice, -1};
  if (job == jobs_.end() && !waiting_.empty()) {
    const int source = waiting_[0].source;
    return {Granted(source) && !sources_[source].stalled ? Stage::kOffer
                                                         : Stage::kConnection,
            -1};
  }
  if (job == jobs_.end())
    return {erasing_ ? Stage::kDevice : Stage::kConnection, -1};
  const Source& source = sources_[job->source];
  if (job->writes > 0) {
    // The NIC does a read over rdma.
    const bool gets = source.in_place && source.transport == Transport::kRdma;
    if (source.lanes == 0) return {gets ? Stage::kLink : Stage::kDevice, -1};
  }
  if (source.stalled) return {Stage::kConnection, -1};
  const bool starved =
      job->next < job->walk->size() && job->next >= EndOfReady(*job);
  return {starved ? Stage::kOffer : Stage::kLink, job->source};
}

StageTimes Pull::TimesNow() const {
  const uint64_t chunks =
      awaited_source_ < 0 ? 0 : effects_.ChunksFrom(awaited_source_);
  const double all = chunks > chunks_before_ ? chunks - chunks_before_ : 0;
  StageTimes times = times_;
  times.Count(clock_.Now(), all > own_chunks_ ? 1 - own_chunks_ / all : 0);
  return times;
}

void Pull::EnterStage() {
  const auto [stage, source] = WaitsFor();
  times_ = TimesNow();
  times_.Enter(stage);
  awaited_source_ = source;
  chunks_before_ = source < 0 ? 0 : effects_.ChunksFrom(source);
  own_chunks_ = 0;
}

absl::Status Pull::TimedOut() const {
  std::vector<std::string> late;
  for (int i = 0; i < sources_.size(); ++i) {
    const Source& source = sources_[i];
    const bool working = std::ranges::any_of(jobs_, [&](const Job& job) {
      return job.source == i && job.state < Job::State::kDone;
    });
    const bool awaited =
        std::ranges::count(waiting_, i, &plan::Share::source) > 0;
    if (!working && !awaited && source.state >= Source::State::kGranted)
      continue;
    const char* what = "has not answered";
    if (source.stalled) {
      what = "is silent";
    } else if (awaited && Granted(i)) {
      what = "has not extended its offer to every token";
    } else if (working) {
      what = source.ready_layers < source.plan->source->layers.size()
                 ? "has not marked every layer ready"
                 : "is still sending";
    } else if (source.opened && spec_.tickets[i].named) {
      what = "has not made the named offer";
    }
    late.push_back(Cat(PeerName(i), " ", what));
  }
  if (spec_.gated) late.emplace_back("the stream's earlier work has not ended");
  return absl::DeadlineExceededError(Cat(
      "the pull passed its timeout of ",
      Seconds(spec_.deadline - spec_.started), " s", late.empty() ? "" : ": ",
      absl::StrJoin(late, ", "), "; ", TimesNow().ToString()));
}

Pull::Standing Pull::standing() const {
  const StageTimes times = TimesNow();
  const bool passed_over = times.current() == Stage::kLink &&
                           times.of(Stage::kCredit) > times.of(Stage::kLink);
  const Stage stage = passed_over ? Stage::kCredit : times.current();
  Standing standing{.state = state_ == State::kGathering ? "waiting"
                             : state_ == State::kMoving  ? "moving"
                                                         : "stopping",
                    .stage = stage,
                    .waited = times.of(stage)};
  for (const plan::Share& share : waiting_)
    standing.bytes += share.tokens.size() * share.plan->token_bytes;
  for (const Job& job : jobs_) {
    if (job.state == Job::State::kReplaced) continue;
    standing.bytes += job.walk->Bytes({0, job.walk->size()});
    standing.bytes_done += job.walk->Bytes({0, job.written.prefix()});
  }
  return standing;
}

Report Pull::MakeReport() const {
  Report report{.mode = std::string(Name(plan::Mode::kRelocate)),
                .reason = "there was nothing to move",
                .bytes = kept_bytes_,
                .seconds = Seconds(clock_.Now() - spec_.started),
                .tokens = end_,
                .waits = times_.waits()};
  std::optional<std::tuple<plan::Mode, bool, Transport>> highest;
  const auto weigh = [&](const plan::Plan& plan, const Source& source) {
    const bool mapped = source.in_place && source.transport < Transport::kRdma;
    const std::tuple cost(plan.mode, !mapped, source.transport);
    if (highest && cost <= *highest) return;
    highest = cost;
    report.mode = Name(plan.mode);
    report.reason = plan.reason;
    report.transport = Name(source.transport);
  };
  std::set<int> read;
  for (const Job& job : jobs_) {
    if (job.state != Job::State::kDone) continue;
    report.bytes += job.walk->Bytes({0, job.walk->size()});
    read.insert(job.source);
    weigh(job.walk->plan(), sources_[job.source]);
  }
  report.sources = read.size();
  for (const Source& source : sources_) {
    if (jobs_.empty() && source.state == Source::State::kGranted) {
      weigh(*source.plan, source);
    }
  }
  return report;
}

const char* Pull::BrokenInvariant() const {
  int writes = erasing_;
  for (const Job& job : jobs_) writes += job.writes;
  if (writes != writes_) return "a pull counts its writes";
  if (state_ == State::kGathering && !jobs_.empty())
    return "nothing moves before every grant";
  if ((state_ == State::kStopping) != (stopping() && writes_ > 0))
    return "a stopped pull is final with its last write";
  return nullptr;
}

}  // namespace kvferry::core
