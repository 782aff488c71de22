#include "trial/pools/route.h"

#include <algorithm>
#include <memory>

#include "agent/base/status.h"
#include "agent/data/ways.h"
#include "agent/plan/cover.h"
#include "agent/plan/overlap.h"
#include "agent/plan/plan.h"
#include "agent/plan/pool_memory.h"
#include "trial/pools/arrange.h"

namespace kvferry::trial {
namespace {

using GeometryPtr = std::shared_ptr<const plan::Geometry>;

absl::StatusOr<std::vector<GeometryPtr>> DescribeRanks(const PoolSpec& spec,
                                                       int64_t tokens) {
  // A real pool has more than one page, and only then does its stride count.
  const int64_t pages =
      spec.pages.value_or(std::max<int64_t>(spec.PagesFor(tokens), 2));
  std::vector<GeometryPtr> ranks;
  for (int rank = 0; rank < spec.ranks(); ++rank) {
    KVFERRY_ASSIGN_OR_RETURN(
        const Arrangement arrangement,
        Arrangement::Create(spec, rank, pages, spec.PageSize(tokens)));
    const auto found = plan::DescribeViews(spec.model, arrangement.Nowhere());
    if (!found.ok()) return Invalid(std::string(found.status().message()));
    ranks.push_back(found->geometry);
  }
  return ranks;
}

Route Refusal(const absl::Status& why) {
  return {.outcome = "refusal", .reason = std::string(why.message())};
}

Read Describe(const plan::Share& share, const PoolSpec& destination) {
  const plan::Plan& plan = *share.plan;
  plan::TokenSet recent = share.tokens;
  recent.begin = std::max<int64_t>(recent.end - destination.window, 0);
  const std::vector<int>& layers = plan.destination->layers;
  const plan::Heads& heads = *std::ranges::find_if(
      plan.selection, [](const plan::Heads& h) { return h.count > 0; });
  Read read{.source_rank = share.source,
            .first_layer = layers[plan.steps.front().destination_layer],
            .last_layer = layers[plan.steps.back().destination_layer],
            .first_head = heads.first,
            .last_head = heads.end() - 1,
            .outcome = std::string(plan::Name(plan.mode)),
            .piece_bytes = plan.piece_bytes};
  for (const plan::Step& step : plan.steps) {
    const bool slides = destination.LayerKeeps(
                            layers[step.destination_layer]) == Keeps::kWindow;
    read.wire_bytes +=
        step.form->token_bytes() * (slides ? recent : share.tokens).size();
  }
  return read;
}

std::vector<WayOver> WaysFor(const plan::Plan& plan, MemoryKind from,
                             MemoryKind to) {
  using data::Way;
  const auto kind = [](MemoryKind memory) {
    return memory == MemoryKind::kCuda ? Location::Kind::kCuda
                                       : Location::Kind::kHost;
  };
  std::vector<WayOver> ways;
  for (const Transport link :
       {Transport::kShm, Transport::kRdma, Transport::kTcp}) {
    const bool local = link == Transport::kShm;
    const transport::Route route{
        .link = link, .cuda_ipc = local, .same_host = local};
    const data::Move move{route, kind(from), kind(to), &plan};
    const auto why_not = [&](Way way) {
      absl::Status why = WhyNot(way, move);
      if (way == Way::kMapping && from == MemoryKind::kHost)
        why.Update(Refused(
            "the source is not built on kvferry.allocate (memory=shared)"));
      return why;
    };
    const Way way = *std::ranges::find_if(
        data::kWays, [&](Way one) { return why_not(one).ok(); });
    const bool over_ipc =
        local && way != Way::kStream && to == MemoryKind::kCuda;
    ways.push_back(
        {std::string(Name(over_ipc ? Transport::kCudaIpc : link)),
         std::string(Name(way)),
         link == Transport::kTcp
             ? ""
             : std::string(
                   why_not(local ? Way::kMapping : Way::kGets).message())});
  }
  return ways;
}

// What this destination rank reads.
absl::StatusOr<std::vector<plan::Share>> PlanRank(
    const std::vector<GeometryPtr>& sources, const GeometryPtr& destination,
    int rank, int64_t tokens) {
  std::vector<plan::Holding> holdings;
  for (const GeometryPtr& source : sources) {
    KVFERRY_ASSIGN_OR_RETURN(holdings.emplace_back().plan,
                             plan::MakePlan(source, destination));
  }
  return plan::Cover(*destination, plan::Everything(*destination),
                     {0, tokens, plan::Residues(destination->tokens)}, holdings,
                     rank);
}

}  // namespace

absl::StatusOr<Route> PlanPull(const PoolSpec& source,
                               const PoolSpec& destination, int64_t tokens,
                               bool allow_loss) {
  const auto from = DescribeRanks(source, tokens);
  KVFERRY_RETURN_IF_ERROR(Annotate("the source", from.status()));
  const auto to = DescribeRanks(destination, tokens);
  KVFERRY_RETURN_IF_ERROR(Annotate("the destination", to.status()));

  Route route;
  for (size_t rank = 0; rank < to->size(); ++rank) {
    KVFERRY_RETURN_IF_ERROR(
        Annotate("the destination", plan::CheckNoOverlap(*(*to)[rank])));
    const auto shares = PlanRank(*from, (*to)[rank], rank, tokens);
    if (!shares.ok()) return Refusal(shares.status());
    for (const plan::Share& share : *shares) {
      const plan::PlanPtr& plan = share.plan;
      route.lossy |= !plan->loss.ok();
      if (route.lossy && !allow_loss) {
        Route refusal = Refusal(plan->loss);
        refusal.lossy = true;
        return refusal;
      }
      Read read = Describe(share, destination);
      read.destination_rank = rank;
      if (route.reads.empty() ||
          (plan->mode == plan::Mode::kConvert && route.outcome != "convert")) {
        route.outcome = read.outcome;
        route.reason = plan->reason;
      }
      if (route.reads.empty() || read.piece_bytes < route.piece_bytes) {
        route.piece_bytes = read.piece_bytes;
        route.ways = WaysFor(*plan, source.memory.value_or(MemoryKind::kHost),
                             destination.memory.value_or(MemoryKind::kHost));
      }
      route.wire_bytes += read.wire_bytes;
      route.reads.push_back(std::move(read));
    }
  }
  return route;
}

absl::StatusOr<Route> PlanBorrow(const PoolSpec& source,
                                 const std::string& model, int64_t tokens) {
  KVFERRY_RETURN_IF_ERROR(
      Annotate("the source", DescribeRanks(source, tokens).status()));
  const absl::Status same = plan::CheckSame("model", source.model, model);
  if (!same.ok()) return Refusal(same);
  if (source.memory == MemoryKind::kHost) {
    return Refusal(Refused(
        "the source is in ordinary memory, which no other process can map; "
        "build it on kvferry.allocate (memory=shared), or pull"));
  }
  return Route{
      .outcome = std::string(plan::Name(plan::Mode::kDirect)),
      .reason =
          "the consumer maps the source's pool and reads it in the source's "
          "own layout; this needs one host, and a pool built on "
          "kvferry.allocate"};
}

}  // namespace kvferry::trial
