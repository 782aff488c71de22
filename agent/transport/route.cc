#include "agent/transport/route.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "agent/base/refusal.h"
#include "agent/base/status.h"
#include "agent/transport/link.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::transport {
namespace {

constexpr char kReasonsKey[] = "kvferry/transports";

}  // namespace

std::string Route::Failures() const {
  return absl::StrJoin(
      failures, "; ", [](std::string* out, const auto& failure) {
        *out += Cat(Name(failure.first), " failed: ", failure.second);
      });
}

RouteSearch::RouteSearch(const config::Settings& settings, const Host& here,
                         const Host& there,
                         std::vector<std::string> allowed_there)
    : settings_(settings),
      allowed_there_(std::move(allowed_there)),
      same_host_(here.SameAs(there)) {
  route_.same_host = same_host_;
  for (const Transport kind : settings.transports) {
    if (std::ranges::find(allowed_there_, Name(kind)) == allowed_there_.end())
      continue;
    if (kind == Transport::kCudaIpc) {
      route_.cuda_ipc =
          same_host_ || (here.nvlink_fabric && there.nvlink_fabric);
    } else if (kind == Transport::kRdma && !here.has_rdma) {
      lacks_rdma_ = true;
    } else if (kind != Transport::kShm ||
               (same_host_ &&
                there.network_namespace == here.network_namespace)) {
      candidates_.push_back(kind);
    } else if (same_host_) {
      route_.failures.emplace_back(
          kind, "the peer is on this host, but in another network namespace");
    }
  }
}

void RouteSearch::GiveUp(const absl::Status& why) {
  if (turn_ == 0)
    route_.failures.emplace_back(candidates_.front(), why.message());
  route_.may_improve = true;
  if (candidates_.front() == Transport::kRdma && ++turn_ < NicChoice::kTurns)
    return;
  turn_ = 0;
  candidates_.pop_front();
}

Route RouteSearch::Settle(bool over_loopback) const {
  Route route = route_;
  route.link = candidate();
  route.encrypted = route.link == Transport::kGrpc && settings_.tls;
  route.digests = (route.link == Transport::kTcp ||
                   (route.link == Transport::kGrpc && !settings_.tls)) &&
                  !(same_host_ && over_loopback);
  if (route.link || route.cuda_ipc) return route;

  if (lacks_rdma_) route.failures.emplace_back(Transport::kRdma, kNoRdmaDevice);
  const std::string allowed_here = absl::StrJoin(
      settings_.transports, ", ",
      [](std::string* out, Transport kind) { *out += Name(kind); });
  route.unusable = RefusedFor(
      Refusal::kTransport, "no transport works: this agent allows ",
      allowed_here, " and the peer, on ", same_host_ ? "this" : "another",
      " host, allows ",
      allowed_there_.empty()
          ? "none in Hello.transports"
          : Printable(absl::StrJoin(allowed_there_, ", ").substr(0, 200)),
      route.failures.empty() ? "" : "; ", route.Failures(),
      settings_.tls ? Cat("; ", kWhyWithheld) : "");
  const std::string reasons = absl::StrJoin(
      route.failures, "; ",
      [](std::string* out, const auto& failure) { *out += failure.second; });
  route.unusable.SetPayload(
      kReasonsKey,
      absl::Cord(reasons.empty() ? "the two sides cannot both use it"
                                 : reasons));
  return route;
}

std::optional<std::string> WhyNoTransport(const absl::Status& unusable) {
  const auto reasons = unusable.GetPayload(kReasonsKey);
  return reasons ? std::optional(std::string(*reasons)) : std::nullopt;
}

}  // namespace kvferry::transport
