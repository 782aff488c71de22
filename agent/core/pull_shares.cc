// A pull's shares: which source is read for which heads and tokens.
#include <algorithm>
#include <numeric>

#include "agent/base/refusal.h"
#include "agent/core/pull.h"
#include "agent/plan/table.h"

namespace kvferry::core {

void Pull::Gather() {
  bool silent = false;
  const Source* lost = nullptr;
  for (const Source& source : sources_) {
    if (source.state < Source::State::kGranted) {
      if (!source.stalled) return;
      silent = true;
    }
    if (source.state == Source::State::kLost && lost == nullptr) lost = &source;
  }
  // A source that is silent or lost is done without, if the others have all.
  const auto lacking = [&](const absl::Status& why) {
    if (!silent) Stop(lost != nullptr ? lost->error : why);
  };
  if (!spec_.tokens && (silent || lost != nullptr) && Joins())
    return lacking({});
  for (int i = 0; i < sources_.size(); ++i) {
    if (const absl::Status apart = CheckApart(i); !apart.ok())
      return lacking(Annotate(PeerName(i), apart));
  }
  if (const absl::Status status = ChooseTokens(); !status.ok())
    return Stop(status);
  const plan::Geometry& geometry = *spec_.pool->geometry;
  auto shares = Deal(plan::Everything(geometry),
                     {begin_, end_, plan::Residues(geometry.tokens)},
                     /*use_stalled=*/true);
  if (!shares.ok()) return lacking(shares.status());
  auto table =
      plan::CheckTable(geometry, spec_.pages, begin_, end_, /*distinct=*/true);
  const absl::Status writable =
      table.ok() ? spec_.pool->offered.CheckWrite(*table, spec_.skip_tokens,
                                                  begin_, end_)
                 : table.status();
  if (!writable.ok()) return Stop(writable);
  if (spec_.gated) return;

  state_ = State::kMoving;
  table_ = std::make_shared<std::vector<int32_t>>(*std::move(table));
  waiting_ = *std::move(shares);
  StartWhatIsReady();
  Task task{.pool = spec_.pool,
            .table = table_,
            .urgency = {spec_.id, clock_.Now(), spec_.deadline}};
  plan::Copies copies;
  spec_.pool->eraser.Around(spec_.skip_tokens, begin_, end_, task.pages(),
                            copies);
  for (const kernels::Copy& copy : copies) task.bytes += plan::BytesOf(copy);
  if (copies.empty() || stopping()) return;
  erasing_ = !effects_.Zero(copies, task);
  writes_ += erasing_;
}

// Two offers of one pool, or a pool with no shard and any other, are parts of
// one request only if they hold different tokens.
absl::Status Pull::CheckApart(int index) const {
  const Source& source = sources_[index];
  const Ticket& own = spec_.tickets[index];
  for (int i = 0; source.serial != 0 && i < sources_.size(); ++i) {
    const Ticket& ticket = spec_.tickets[i];
    const Source& other = sources_[i];
    const bool same_pool =
        ticket.origin.incarnation == own.origin.incarnation &&
        ticket.origin.pool == own.origin.pool;
    const bool apart =
        other.serial != 0 && (other.tokens <= source.first_token ||
                              source.tokens <= other.first_token);
    if (apart || (same_pool && ticket.key == own.key)) continue;
    if (same_pool) {
      return RefusedFor(Refusal::kCoverage,
                        "two tickets are offers of one pool with tokens in "
                        "common, and so of two "
                        "requests; pass one ticket for each prefill rank");
    }
    if (source.plan->source->whole) return plan::NotAlone("ticket");
  }
  return absl::OkStatus();
}

// With more tickets than ranks, one of them may hold the request's last tokens.
bool Pull::Joins() const {
  return std::ranges::all_of(sources_, [&](const Source& source) {
    return source.state != Source::State::kGranted ||
           (source.ranks != 0 && source.ranks < sources_.size());
  });
}

absl::Status Pull::ChooseTokens() {
  if (spec_.pool->geometry->planes.empty()) return absl::OkStatus();
  begin_ = std::max(spec_.first_token, spec_.skip_tokens);
  end_ = spec_.tokens.value_or(0);
  if (spec_.tokens) return absl::OkStatus();
  for (int i = 0; i < sources_.size(); ++i) {
    if (Granted(i)) end_ = std::max(end_, sources_[i].tokens);
  }
  for (int i = 0; i < sources_.size() && begin_ < end_; ++i) {
    if (!Granted(i) || sources_[i].tokens == end_ || Joins()) continue;
    return RefusedFor(Refusal::kTokens, PeerName(i), ": the offer has ",
                      sources_[i].tokens, " tokens, but another rank's has ",
                      end_, "; to join them, pass tokens");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<plan::Share>> Pull::Deal(
    const plan::Selection& heads, const plan::TokenSet& tokens,
    bool use_stalled) const {
  // Ranks that read jointly must choose the same copies, in whatever order each
  // has its tickets. Others spread their reads.
  const bool joint = std::ranges::any_of(sources_, &Source::joint);
  std::vector<int> order(sources_.size());
  std::iota(order.begin(), order.end(), 0);
  if (joint) {
    std::ranges::sort(order, {}, [&](int i) {
      const Origin& origin = spec_.tickets[i].origin;
      return std::pair(origin.incarnation, origin.pool);
    });
  }
  std::vector<plan::Holding> holdings;
  for (const int i : order) {
    const Source& source = sources_[i];
    const bool usable = source.state == Source::State::kGranted &&
                        (use_stalled || !source.stalled);
    holdings.push_back(
        {usable ? source.plan : nullptr, source.first_token, source.tokens});
  }
  KVFERRY_ASSIGN_OR_RETURN(std::vector<plan::Share> shares,
                           plan::Cover(*spec_.pool->geometry, heads, tokens,
                                       holdings, joint ? 0 : spec_.pool->rank));
  for (plan::Share& share : shares) share.source = order[share.source];
  return shares;
}

void Pull::StartWhatIsReady() {
  std::vector<plan::Share> shares = std::exchange(waiting_, {});
  for (size_t i = 0; i < shares.size() && state_ == State::kMoving; ++i) {
    plan::Share share = std::move(shares[i]);
    const Source& source = sources_[share.source];
    const bool granted = Granted(share.source);
    if (!granted || source.stalled) {
      if (const auto others = Deal(share.plan->selection, share.tokens,
                                   /*use_stalled=*/!granted);
          others.ok()) {
        shares.insert(shares.end(), others->begin(), others->end());
        continue;
      }
      if (source.state == Source::State::kLost) return Stop(source.error);
    }
    int64_t ready = !granted ? 0
                    : source.grows && source.ready_layers == 0
                        ? source.ready_tokens
                        : end_;
    // The ids that are left are kept for the ends of the shares.
    if (ready < share.tokens.end && jobs_.size() > kTableId / 2) ready = 0;
    plan::Share part = share;
    part.tokens.end = share.tokens.begin =
        std::clamp(ready, share.tokens.begin, share.tokens.end);
    if (part.tokens.size() > 0) StartJob(std::move(part));
    if (share.tokens.size() > 0) waiting_.push_back(std::move(share));
  }
}

void Pull::Replace(int index) {
  Job& job = jobs_[index];
  const Source& source = sources_[job.source];
  const bool failed = job.state == Job::State::kFailed;
  // A late write of this job must not land on its replacement's bytes.
  if (job.writes > 0 && (failed || source.lanes == 0)) return;
  // The engine may be using the published layers, and another source's bytes
  // could be wrong until it has confirmed them.
  const plan::Geometry& geometry = *spec_.pool->geometry;
  const plan::Plan& plan = job.walk->plan();
  plan::Selection rest = plan.selection;
  for (size_t i = 0; i < rest.size() && layers_ > 0; ++i) {
    if (geometry.planes[i].layer <= geometry.layers[layers_ - 1]) rest[i] = {};
  }
  const auto shares = Deal(rest, job.walk->tokens(), /*use_stalled=*/failed);
  if (!shares.ok()) {
    if (failed && source.state == Source::State::kLost) Stop(source.error);
    return;
  }
  if (job.writes > 0) return Lose(job.source, Unavailable("it is silent"));
  const auto next = std::ranges::lower_bound(plan.steps, layers_, {},
                                             &plan::Step::destination_layer);
  kept_bytes_ +=
      job.walk->tokens().size() *
      (next == plan.steps.end() ? plan.token_bytes : next->bytes_before);
  StopFetch(index);
  job.state = Job::State::kReplaced;
  waiting_.insert(waiting_.end(), shares->begin(), shares->end());
  StartWhatIsReady();
}

}  // namespace kvferry::core
