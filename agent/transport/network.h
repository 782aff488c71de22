// All that sessions know of connections. The simulation has one of its own.
#ifndef KVFERRY_AGENT_TRANSPORT_NETWORK_H_
#define KVFERRY_AGENT_TRANSPORT_NETWORK_H_

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/host.h"
#include "agent/base/transports.h"
#include "agent/transport/lanes.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

// The control connection, from either end: one Connect call. It is the `grpc`
// transport too, and keeps its messages in order.
class Channel : public Link {
 public:
  // Once, before anything is sent.
  virtual void Start(Receiver& receiver) = 0;

  // The other end, once a frame has come from it.
  virtual std::optional<Ip> peer() const = 0;
};

// For the executor's thread.
class Network {
 public:
  using Opened = std::function<void(absl::StatusOr<std::shared_ptr<DataLink>>)>;

  virtual ~Network() = default;

  virtual Host host() const = 0;

  // Most failures come later, as OnBroken.
  virtual absl::StatusOr<std::unique_ptr<Channel>> Dial(
      const Address& address) = 0;

  // For a transport that HasDataLink. `peer` is the other end of the control
  // connection. `opened` may run before this returns, or later, and never once
  // the receiver is gone.
  virtual void OpenLink(Transport transport, Side side, const Ip& peer,
                        const NicChoice& nics,
                        const std::shared_ptr<Link::Receiver>& receiver,
                        Opened opened) = 0;

  // Through the control port. They give null where that is not to be had now.
  virtual std::shared_ptr<Lanes> AcceptLanes(bool encrypted,
                                             uint64_t incarnation,
                                             Lanes::Handlers handlers) = 0;
  virtual std::shared_ptr<Lanes> DialLanes(bool encrypted,
                                           const Lanes::Address& address,
                                           Lanes::Handlers handlers) = 0;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_NETWORK_H_
