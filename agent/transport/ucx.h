// Links over UCX active messages.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/loop.h"
#include "agent/telemetry/counters.h"
#include "agent/transport/kind.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

// What the two ends of a link tell each other over the control plane.
struct Endpoint {
  std::string address;
  std::string secret;  // A message without it is dropped.
  uint32_t segment_bytes = 0;
};

// Each link has a UCX worker of its own. A worker's shared-memory queue is one
// ring for all its senders, which a peer frozen in mid-write would block; and
// destroying a worker frees all that a dead peer held.
class UcxLink : public Link {
 public:
  virtual const Endpoint& local() const = 0;
  // Once, before anything is sent.
  virtual absl::Status Connect(const Endpoint& remote) = 0;
};

class UcxContext;

// For the loop's thread only. It opens nothing until the first link.
class Ucx {
 public:
  Ucx(Loop& loop, telemetry::Counters& counters)
      : loop_(loop), counters_(counters) {}

  // A tcp link uses only the interface that leads to `peer`.
  absl::StatusOr<std::unique_ptr<UcxLink>> Open(Kind kind, const Ip& peer,
                                                Link::Receiver& receiver);

 private:
  Loop& loop_;
  telemetry::Counters& counters_;
  std::map<std::pair<Kind, std::string>, std::shared_ptr<UcxContext>> contexts_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_H_
