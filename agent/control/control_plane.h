// gRPC: the port that an agent listens on, and its calls to others.
#ifndef KVFERRY_AGENT_CONTROL_CONTROL_PLANE_H_
#define KVFERRY_AGENT_CONTROL_CONTROL_PLANE_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/loop.h"
#include "agent/transport/link.h"
#include "kvferry/agent.h"

namespace kvferry::control {

// One Connect call, from either end. It is the `grpc` transport too.
class Channel : public transport::Link {
 public:
  // Once, before anything is sent.
  virtual void Start(Receiver& receiver) = 0;

  // The other end, once a frame has come from it.
  virtual std::optional<Ip> peer() const = 0;
};

class ControlPlane {
 public:
  // Runs on the loop, for each call that comes in.
  using Accept = std::function<void(std::unique_ptr<Channel>)>;

  static absl::StatusOr<std::unique_ptr<ControlPlane>> Create(
      const Address& listen, const std::optional<Tls>& tls, Loop& loop,
      Accept accept);

  // Not on the loop's thread, and only once every channel has been destroyed.
  virtual ~ControlPlane() = default;

  virtual int port() const = 0;

  // On the loop's thread. Every call makes a connection of its own, so that no
  // backoff from an earlier failure delays it. Failures come as OnBroken.
  virtual std::unique_ptr<Channel> Dial(const Address& address) = 0;
};

// Whether gRPC is running in this process, for anyone.
bool GrpcIsRunning();

}  // namespace kvferry::control

#endif  // KVFERRY_AGENT_CONTROL_CONTROL_PLANE_H_
