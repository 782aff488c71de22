// Which transports join a puller to a source.
#ifndef KVFERRY_AGENT_TRANSPORT_ROUTE_H_
#define KVFERRY_AGENT_TRANSPORT_ROUTE_H_

#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "agent/base/host.h"
#include "agent/base/transports.h"
#include "agent/config/checked_options.h"

namespace kvferry::transport {

struct Route {
  // Why each transport failed that could have served. Empty where none did.
  std::string Failures() const;

  bool BetterThan(const Route& other) const {
    return link && (!other.link || *link < *other.link);
  }

  std::optional<Transport> link;  // For chunks of pages.
  bool cuda_ipc = false;  // Both allow it, on one host or by fabric handles.
  bool same_host = false;
  bool encrypted = false;
  // Plain TCP that leaves the host, whose own checksum misses much damage.
  bool digests = false;
  std::vector<std::pair<Transport, std::string>> failures;
  bool may_improve = false;  // One of those failures may pass.
  // Why no pull can work. Releases and renewals still do.
  absl::Status unusable;
};

// Goes through the transports that both sides allow, the best first.
class RouteSearch {
 public:
  RouteSearch(const config::Settings& settings, const Host& here,
              const Host& there, std::vector<std::string> allowed_there);

  // The one to try now, if any is left.
  std::optional<Transport> candidate() const {
    return candidates_.empty() ? std::nullopt
                               : std::optional(candidates_.front());
  }

  // How often it has failed, with other NICs.
  int turn() const { return turn_; }
  bool last() const { return candidates_.size() == 1; }
  void GiveUp(const absl::Status& why);

  // With the candidate, which has worked, or with none.
  Route Settle(bool over_loopback) const;

 private:
  const config::Settings& settings_;
  const std::vector<std::string> allowed_there_;
  const bool same_host_;
  std::deque<Transport> candidates_;
  bool lacks_rdma_ = false;  // It was allowed, but this host has no device.
  int turn_ = 0;
  Route route_;
};

// From the error of a route that is unusable: the transports' own reasons.
std::optional<std::string> WhyNoTransport(const absl::Status& unusable);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_ROUTE_H_
