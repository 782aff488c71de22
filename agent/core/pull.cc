// A pull's states, and its dealings with each source.
#include "agent/core/pull.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "agent/base/refusal.h"
#include "agent/plan/cover.h"
#include "agent/plan/table.h"

namespace kvferry::core {
namespace {

constexpr uint64_t kOpenId = 0;  // Job i has the id i + 1.

}  // namespace

Pull::Pull(PullSpec spec, const Clock& clock, Effects& effects)
    : spec_(std::move(spec)),
      clock_(clock),
      effects_(effects),
      sources_(spec_.tickets.size()) {}

void Pull::OnNegotiated(int index, plan::PlanPtr plan, std::string transport,
                        bool digests) {
  Source& source = sources_[index];
  if (state_ >= State::kStopping ||
      source.state != Source::State::kNegotiating) {
    return;
  }
  source.plan = std::move(plan);
  source.transport = std::move(transport);
  source.digests = digests || spec_.verify;
  if (const absl::Status mixed = CheckTickets(index); !mixed.ok()) {
    Lose(index, mixed);
  } else if (!spec_.lossy && !source.plan->loss.ok()) {
    Lose(index, source.plan->loss);
  } else if (source.plan->steps.empty()) {
    source.state = Source::State::kUnneeded;
  } else {
    source.state = Source::State::kOpening;
    source.opened = true;
    v1::Request request = RequestTo(index, kOpenId);
    // Only a stream has chunks to verify.
    request.mutable_open()->set_in_place(!spec_.verify);
    effects_.Send(index, std::move(request));
  }
  Advance();
}

void Pull::OnReply(int index, const v1::Reply& reply,
                   std::shared_ptr<const Mapping> mapping) {
  Source& source = sources_[index];
  if (state_ >= State::kStopping || !source.opened) return;
  Job* job = FindJob(index, reply.id());
  if (reply.has_error()) {
    if (job != nullptr || reply.id() == kOpenId) Lose(index, StatusOf(reply));
  } else if (job != nullptr) {
    if (reply.id() == job->check) {
      job->confirmed = job->checked;
      job->check = 0;
    } else if (job->state == Job::State::kConfirming) {
      job->state = Job::State::kDone;
    }
  } else if (reply.id() == kOpenId) {
    const uint32_t ready =
        reply.has_grant() ? reply.grant().ready_layers() : reply.ready_layers();
    source.ready_layers = std::max<int>(
        source.ready_layers,
        std::min<size_t>(ready, source.plan->source->layers.size()));
    if (reply.has_grant() && source.state == Source::State::kOpening) {
      const absl::Status status =
          Admit(source, reply.grant(), std::move(mapping));
      if (!status.ok()) Lose(index, status);
    }
  }
  Advance();
}

absl::Status Pull::CheckTickets(int index) const {
  const Ticket& own = spec_.tickets[index];
  for (const Ticket& other : spec_.tickets) {
    const bool same_pool = other.origin.incarnation == own.origin.incarnation &&
                           other.origin.pool == own.origin.pool;
    if (same_pool && other.key == own.key) continue;
    if (same_pool) {
      return RefusedFor(Refusal::kCoverage,
                        "two tickets are offers of one pool, and so of two "
                        "requests; pass one ticket for each prefill rank");
    }
    if (sources_[index].plan->source->whole) return plan::NotAlone("ticket");
  }
  return absl::OkStatus();
}

absl::Status Pull::Admit(Source& source, const v1::Grant& grant,
                         std::shared_ptr<const Mapping> mapping) {
  KVFERRY_RETURN_IF_ERROR(plan::CheckSame("tag", grant.tag(), spec_.tag));
  KVFERRY_ASSIGN_OR_RETURN(source.table,
                           CheckGrant(grant, *source.plan->source));
  source.serial = grant.serial();
  source.first_token = grant.first_token();
  source.tokens = grant.tokens();
  if (grant.in_place() && !spec_.verify) source.mapping = std::move(mapping);
  if (state_ == State::kMoving) KVFERRY_RETURN_IF_ERROR(CheckTokens(source));
  source.state = Source::State::kGranted;
  return absl::OkStatus();
}

void Pull::OnPagesFree() {
  spec_.gated = false;
  Advance();
}

void Pull::WantLayers() {
  layers_wanted_ = true;
  Advance();
}

void Pull::OnLost(int source, const absl::Status& why) {
  if (state_ >= State::kStopping) return;
  Lose(source, why);
  Advance();
}

void Pull::OnStalled(int source, bool stalled) {
  sources_[source].stalled = stalled;
  Advance();
}

bool Pull::Restart(int index) {
  Source& source = sources_[index];
  if (state_ >= State::kStopping || source.state >= Source::State::kGranted) {
    return false;
  }
  source = {.stalled = source.stalled};
  return true;
}

void Pull::Tick() {
  if (state_ >= State::kStopping || clock_.Now() < spec_.deadline) return;
  std::vector<std::string> late;
  for (int i = 0; i < sources_.size(); ++i) {
    const Source& source = sources_[i];
    const bool working =
        std::any_of(jobs_.begin(), jobs_.end(), [&](const Job& job) {
          return job.source == i && job.state < Job::State::kDone;
        });
    if (!working && source.state >= Source::State::kGranted) continue;
    const char* what = "has not answered";
    if (source.stalled) {
      what = "is silent";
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
  Fail(absl::DeadlineExceededError(Cat("the pull passed its timeout of ",
                                       Seconds(spec_.deadline - spec_.started),
                                       " s", late.empty() ? "" : ": ",
                                       absl::StrJoin(late, ", "))));
}

void Pull::Fail(const absl::Status& why) {
  Stop(why);
  Advance();
}

void Pull::Advance() {
  if (state_ == State::kGathering) Gather();
  if (state_ == State::kMoving) Move();
  if (state_ == State::kStopping && writes_ == 0) Finish();
}

void Pull::Gather() {
  // A silent source is not waited for if the others have all that is needed.
  bool silent = false;
  const Source* lost = nullptr;
  for (const Source& source : sources_) {
    if (source.state < Source::State::kGranted) {
      if (!source.stalled) return;
      silent = true;
    }
    if (source.state == Source::State::kLost && lost == nullptr) lost = &source;
  }
  const plan::Selection all = plan::Everything(*spec_.pool->geometry);
  auto shares = Deal(all, /*use_stalled=*/true);
  if (!shares.ok()) {
    if (!silent) Stop(lost != nullptr ? lost->error : shares.status());
    return;
  }
  if (const absl::Status status = ChooseTokens(); !status.ok()) {
    return Stop(status);
  }
  if (spec_.gated) return;
  state_ = State::kMoving;
  if (begin_ >= end_) return;
  StartJobs(*shares);
  copies_.clear();
  spec_.pool->eraser.Around(spec_.skip_tokens, begin_, end_, pages(), copies_);
  if (!copies_.empty()) {
    erasing_ = true;
    int64_t bytes = 0;
    for (const kernels::Copy& copy : copies_) bytes += plan::BytesOf(copy);
    Start({.bytes = bytes});
  }
}

absl::Status Pull::ChooseTokens() {
  if (spec_.pool->geometry->planes.empty()) return absl::OkStatus();
  begin_ = std::max(spec_.first_token, spec_.skip_tokens);
  end_ = spec_.tokens.value_or(0);
  for (const Source& source : sources_) {
    if (source.state == Source::State::kGranted && !spec_.tokens) {
      end_ = std::max(end_, source.tokens);
    }
  }
  for (int i = 0; i < sources_.size(); ++i) {
    if (sources_[i].state != Source::State::kGranted) continue;
    KVFERRY_RETURN_IF_ERROR(Annotate(PeerName(i), CheckTokens(sources_[i])));
  }
  KVFERRY_ASSIGN_OR_RETURN(
      table_, plan::CheckTable(*spec_.pool->geometry, spec_.pages, begin_, end_,
                               /*distinct=*/true));
  return spec_.pool->offered.CheckWrite(table_, spec_.skip_tokens, begin_,
                                        end_);
}

absl::Status Pull::CheckTokens(const Source& source) const {
  if (begin_ >= end_) return absl::OkStatus();
  if (source.first_token > begin_) {
    return RefusedFor(Refusal::kTokens, "the offer has first_token ",
                      source.first_token,
                      ", but the pull wants the tokens from ", begin_,
                      " on; pass the same first_token");
  }
  if (source.tokens < end_) {
    return RefusedFor(
        Refusal::kTokens, "the offer has ", source.tokens, " tokens, but ",
        spec_.tokens ? "the pull wants " : "another rank's has ", end_);
  }
  return absl::OkStatus();
}

void Pull::Lose(int index, const absl::Status& why) {
  Source& source = sources_[index];
  if (source.state == Source::State::kLost) return;
  source.state = Source::State::kLost;
  source.error = Annotate(PeerName(index), why);
  if (state_ == State::kGathering && absl::IsFailedPrecondition(why)) {
    return Stop(source.error);
  }
  for (int i = 0; i < jobs_.size(); ++i) {
    if (jobs_[i].source == index && jobs_[i].state < Job::State::kDone) {
      StopFetch(i);
      jobs_[i].state = Job::State::kFailed;
    }
  }
}

void Pull::Stop(const absl::Status& result) {
  if (state_ >= State::kStopping) return;
  state_ = State::kStopping;
  result_ = result;
  for (int i = 0; i < jobs_.size(); ++i) StopFetch(i);
  for (int i = 0; i < sources_.size(); ++i) {
    // The source keeps an Open until all its layers are ready.
    const Source& source = sources_[i];
    if (source.opened &&
        source.ready_layers < source.plan->source->layers.size()) {
      v1::Request request;
      request.set_id(kOpenId);
      request.mutable_stop();
      effects_.Send(i, std::move(request));
    }
  }
}

void Pull::Finish() {
  state_ = State::kFinal;
  if (result_.ok()) {
    effects_.OnFinal(MakeReport());
  } else {
    effects_.OnFinal(result_);
  }
  for (int i = 0; !spec_.keep && i < sources_.size(); ++i) effects_.Release(i);
}

std::string Pull::PeerName(int source) const {
  return Cat("peer ", spec_.tickets[source].origin.address.ToString());
}

v1::Request Pull::RequestTo(int source, uint64_t id) const {
  v1::Request request;
  request.set_id(id);
  *request.mutable_offer() = RefOf(spec_.tickets[source]);
  return request;
}

}  // namespace kvferry::core
