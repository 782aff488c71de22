#include "agent/transport/system_network.h"

#include "agent/base/status.h"
#include "agent/transport/tcp.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::transport {
absl::Status SystemNetwork::Listen(const Handlers& handlers) {
  KVFERRY_ASSIGN_OR_RETURN(
      control_,
      ControlPlane::Create(settings_.listen, settings_.tls, loop_, handlers));
  return absl::OkStatus();
}

Host SystemNetwork::host() const {
  Host host = host_;
  host.has_rdma = settings_.Allows(Transport::kRdma) && HasRdmaDevice();
  return host;
}

void SystemNetwork::OpenLink(Transport transport, Side side, const Ip& peer,
                             const std::shared_ptr<Link::Receiver>& receiver,
                             Opened opened) {
  if (transport != Transport::kTcp)
    return ucx_->Open(transport, receiver, side, std::move(opened));
  opened(side == Side::kPuller
             ? DialTcpLink(loop_, counters_, *receiver, peer)
             : ListenForTcpLink(loop_, counters_, *receiver,
                                {settings_.listen.host,
                                 settings_.data_ports.value_or(PortRange())}));
}

}  // namespace kvferry::transport
