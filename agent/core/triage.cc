#include "agent/core/triage.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace kvferry::core {
namespace {

constexpr std::chrono::milliseconds kReviewEvery{100};
// A pull's rate is measured over this part of the time that it has.
constexpr int kSamplesPerPull = 32;
// Holding peers costs nothing while this much of the total rate is left.
constexpr double kRateKept = 0.7;

}  // namespace

void Triage::Track(uint64_t peer, const Urgency& work) {
  const auto found = flows_.find(peer);
  if (found == flows_.end()) {
    if (work.bytes == 0) return;
    const Time now = clock_.Now();
    flows_[peer] = {.work = work, .sampled = now};
    if (now - reviewed_ > 2 * kReviewEvery && flows_.size() == 2) {
      reviewed_ = now;
      arrived_ = 0;
    }
    return;
  }
  // Short pulls slip in between the chunks of the one that counts.
  Urgency& known = found->second.work;
  if (work.order != known.order && work.bytes <= known.bytes) return;
  known = work;
  if (work.bytes > 0) return;
  flows_.erase(found);
  if (held_ > 0) Choose(clock_.Now());
}

void Triage::OnArrived(uint64_t peer, int64_t bytes) {
  arrived_ += bytes;
  if (const auto flow = flows_.find(peer); flow != flows_.end())
    flow->second.arrived += bytes;
}

std::optional<Time> Triage::NextReview() const {
  if (flows_.size() < 2) return std::nullopt;
  return reviewed_ + kReviewEvery;
}

void Triage::Review() {
  const Time now = clock_.Now();
  if (now < NextReview().value_or(Time::max())) return;
  const double latest =
      std::exchange(arrived_, 0) / Seconds(now - std::exchange(reviewed_, now));
  rate_ = (rate_ + latest) / 2;
  if (held_ == 0) rate_unheld_ = rate_;
  served_ = rate_ > kRateKept * rate_unheld_
                ? std::max<int64_t>(served_ / 2, 1)
                : std::min<int64_t>(served_ * 2, flows_.size());
  std::erase_if(flows_, [&](const auto& flow) {
    return flow.second.work.deadline <= now;
  });
  for (auto& [peer, flow] : flows_) Judge(flow, now);
  Choose(now);
}

void Triage::Judge(Flow& flow, Time now) const {
  // What arrives of a held flow was sent before, and says nothing of its rate.
  if (flow.held) {
    flow.sampled = now;
    flow.arrived = 0;
  }
  const Urgency& work = flow.work;
  if (now - flow.sampled < (work.deadline - work.started) / kSamplesPerPull)
    return;
  flow.late = flow.arrived * Seconds(work.deadline - now) <
              work.bytes * Seconds(now - flow.sampled);
  flow.sampled = now;
  flow.arrived = 0;
}

void Triage::Choose(Time now) {
  std::vector<Flow*> late;
  for (auto& [peer, flow] : flows_) {
    if (flow.late) {
      late.push_back(&flow);
    } else {
      flow.held = false;
    }
  }
  // As in WorkQueue: those under way, then the oldest, but the overdue last.
  std::ranges::stable_sort(late, {}, [&](const Flow* flow) {
    const int64_t order = flow->work.order;
    const bool overdue = flow->work.Overdue(now);
    return std::tuple(!flow->served, overdue, overdue ? -order : order);
  });
  for (int64_t i = 0; i < std::ssize(late); ++i) {
    late[i]->served |= i < served_;
    late[i]->held = i >= served_;
  }
  held_ = std::max<int64_t>(std::ssize(late) - served_, 0);
}

}  // namespace kvferry::core
