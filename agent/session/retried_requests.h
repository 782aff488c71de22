// Single requests that need no state: claims, releases, renewals and
// confirmations.
#ifndef KVFERRY_AGENT_SESSION_RETRIED_REQUESTS_H_
#define KVFERRY_AGENT_SESSION_RETRIED_REQUESTS_H_

#include <functional>
#include <map>
#include <memory>

#include "agent/session/peers.h"

namespace kvferry::session {

// Each can safely arrive twice, so it is sent again on a new session until it
// is answered or its time is up. For the executor's thread.
class RetriedRequests {
 public:
  using Done = std::function<void(const absl::Status&)>;

  RetriedRequests(Environment& environment, Peers& peers);
  ~RetriedRequests();

  // `ranks` of zero releases for all.
  void Release(const core::Ticket& ticket, int rank, int ranks,
               bool succeeded = false);
  void Claim(const core::Ticket& ticket, int rank, int ranks);
  void Renew(const core::Ticket& ticket);
  // Fails as soon as the source is lost.
  void Confirm(const core::Ticket& ticket, uint64_t serial, Duration timeout,
               Done done);

  // Gives up on peers that are lost or silent, and calls `flushed` once the
  // others have answered.
  void Flush(std::function<void()> flushed);

 private:
  class Request;

  void Start(const core::Ticket& ticket, v1::Request request, Duration timeout,
             Done done);
  void Remove(uint64_t id);

  Environment& environment_;
  Peers& peers_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, std::unique_ptr<Request>> requests_;
  std::function<void()> flushed_;
  bool flushing_ = false;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_RETRIED_REQUESTS_H_
