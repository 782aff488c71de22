// A pull's states, and its dealings with each source.
#include "agent/core/pull.h"

#include <algorithm>
#include "agent/base/status.h"

namespace kvferry::core {

Pull::Pull(PullSpec spec, const Clock& clock, Effects& effects)
    : spec_(std::move(spec)),
      clock_(clock),
      effects_(effects),
      sources_(spec_.tickets.size()),
      times_(spec_.started) {}

void Pull::OnNegotiated(int index, Terms terms) {
  Source& source = sources_[index];
  if (state_ >= State::kStopping ||
      source.state != Source::State::kNegotiating) {
    return;
  }
  source.plan = std::move(terms.plan);
  source.transport = terms.stream;
  source.digests = terms.digests || spec_.verify;
  if (!spec_.lossy && !source.plan->loss.ok()) {
    Lose(index, source.plan->loss);
  } else if (source.plan->steps.empty() || source.plan->tokens.runs().empty()) {
    source.state = Source::State::kUnneeded;
  } else {
    source.state = Source::State::kOpening;
    source.opened = true;
    v1::Request request = RequestTo(index, kOpenId);
    *request.mutable_open() = std::move(terms.open);
    request.mutable_open()->mutable_rank()->set_rank(spec_.pool->rank);
    request.mutable_open()->mutable_rank()->set_ranks(spec_.pool->ranks);
    effects_.Send(index, std::move(request));
  }
  Advance();
}

void Pull::OnReply(int index, const v1::Reply& reply,
                   std::optional<Reach> reach) {
  Source& source = sources_[index];
  if (state_ >= State::kStopping || !source.opened) return;
  Job* job = FindJob(index, reply.id());
  if (reply.has_error()) {
    if (job != nullptr || reply.id() == kOpenId || reply.id() == kTableId)
      Lose(index, StatusOf(reply));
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
    source.ready_tokens = std::max({source.ready_tokens, reply.ready_tokens(),
                                    reply.grant().ready_tokens()});
    if (reply.has_grant() && source.state == Source::State::kOpening) {
      const absl::Status status = Admit(index, reply.grant(), reach);
      if (!status.ok()) Lose(index, status);
    }
  }
  Advance();
}

absl::Status Pull::Admit(int index, const v1::Grant& grant,
                         std::optional<Reach> reach) {
  Source& source = sources_[index];
  KVFERRY_RETURN_IF_ERROR(plan::CheckSame("tag", grant.tag(), spec_.tag));
  KVFERRY_ASSIGN_OR_RETURN(GrantedTable table,
                           GrantedTable::From(grant, *source.plan->source));
  if (source.serial != 0 && source.serial != grant.serial())
    return absl::AbortedError("the offer has ended; ask for a new one");
  source.serial = grant.serial();
  source.first_token = grant.first_token();
  source.tokens = grant.tokens();
  source.ranks = grant.ranks();
  source.grows = grant.grows();
  if (reach && reach->lanes != 0) {
    source.lanes = reach->lanes;
  } else if (reach && (reach->slots != 0 || AllowsReadInPlace(grant))) {
    source.transport = reach->transport;
    source.slots = reach->slots;
    source.joint = reach->joint;
    if (reach->slots == 0) source.in_place = std::move(table);
  }
  if (state_ == State::kMoving) KVFERRY_RETURN_IF_ERROR(CheckApart(index));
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
  if (state_ >= State::kStopping || source.state > Source::State::kGranted)
    return false;
  FailJobs(index);
  source = {.stalled = source.stalled,
            .plan = source.plan,
            .transport = source.transport,
            .serial = source.serial,
            .first_token = source.first_token,
            .tokens = source.tokens};
  EnterStage();
  return true;
}

void Pull::Tick() {
  if (state_ >= State::kStopping || clock_.Now() < spec_.deadline) return;
  Fail(TimedOut());
}

void Pull::Fail(const absl::Status& why) {
  Stop(why);
  Advance();
}

void Pull::Advance() {
  if (state_ == State::kGathering) Gather();
  if (state_ == State::kMoving) Move();
  if (state_ != State::kFinal) EnterStage();
  if (state_ == State::kStopping && writes_ == 0) Finish();
}

void Pull::Lose(int index, const absl::Status& why) {
  Source& source = sources_[index];
  if (source.state >= Source::State::kUnneeded) return;
  source.state = Source::State::kLost;
  source.error = Annotate(PeerName(index), why);
  if (state_ == State::kGathering && absl::IsFailedPrecondition(why)) {
    return Stop(source.error);
  }
  FailJobs(index);
}

void Pull::FailJobs(int index) {
  effects_.Recall(index);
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
      SendStop(i, kOpenId);
    }
    effects_.Recall(i);
    if (source.in_place && source.in_place->fetching()) SendStop(i, kTableId);
  }
  if (writes_ > 0) effects_.OnStopping();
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

void Pull::SendFetch(int source, uint64_t id, v1::Fetch fetch) {
  const Duration left = spec_.deadline - clock_.Now();
  fetch.set_microseconds_left(
      std::max<int64_t>(left / std::chrono::microseconds(1), 1));
  v1::Request request = RequestTo(source, id);
  *request.mutable_fetch() = std::move(fetch);
  effects_.Send(source, std::move(request));
}

void Pull::SendStop(int source, uint64_t id) {
  v1::Request request;
  request.set_id(id);
  request.mutable_stop();
  effects_.Send(source, std::move(request));
}

v1::Request Pull::RequestTo(int source, uint64_t id) const {
  v1::Request request;
  request.set_id(id);
  *request.mutable_offer() = RefOf(spec_.tickets[source]);
  return request;
}

}  // namespace kvferry::core
