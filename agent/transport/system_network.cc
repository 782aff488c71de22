#include "agent/transport/system_network.h"

#include <filesystem>
#include "agent/base/status.h"
#include "agent/transport/tcp.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::transport {
namespace {

// CUDA imports fabric handles only through one.
bool HasImexChannel() {
  std::error_code error;
  return !std::filesystem::is_empty("/dev/nvidia-caps-imex-channels", error) &&
         !error;
}

}  // namespace

absl::Status SystemNetwork::Listen(const Handlers& handlers) {
  KVFERRY_ASSIGN_OR_RETURN(
      control_,
      ControlPlane::Create(settings_.listen, settings_.tls, loop_, handlers));
  return absl::OkStatus();
}

Host SystemNetwork::host() const {
  Host host = host_;
  host.has_rdma = settings_.Allows(Transport::kRdma) && HasRdmaDevice();
  host.nvlink_fabric = settings_.Allows(Transport::kCudaIpc) &&
                       !settings_.withholds_plain_text && HasImexChannel();
  return host;
}

void SystemNetwork::OpenLink(Transport transport, Side side, const Ip& peer,
                             const NicChoice& nics,
                             const std::shared_ptr<Link::Receiver>& receiver,
                             Opened opened) {
  if (transport != Transport::kTcp)
    return ucx_->Open(transport, receiver, side, nics, std::move(opened));
  opened(side == Side::kPuller
             ? DialTcpLink(loop_, counters_, *receiver, peer)
             : ListenForTcpLink(loop_, counters_, *receiver,
                                {settings_.listen.host,
                                 settings_.data_ports.value_or(PortRange())}));
}

}  // namespace kvferry::transport
