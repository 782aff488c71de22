#include "agent/transport/system_network.h"

#include <sys/socket.h>
#include <filesystem>
#include "agent/base/status.h"
#include "agent/transport/tcp/link.h"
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

absl::Status SystemNetwork::Listen(Handlers handlers) {
  handlers.lane = [this](File socket, const Address& from) {
    if (!data_ || !lanes_wanted_) return void(shutdown(socket.fd(), SHUT_RDWR));
    const auto credentials = control_->credentials();
    data_->Adopt(std::move(socket),
                 credentials != nullptr ? credentials->context : nullptr,
                 [this, from] { control_->Admit(from); });
  };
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

std::shared_ptr<Lanes> SystemNetwork::DialLanes(bool encrypted,
                                                const Lanes::Address& address,
                                                Lanes::Handlers handlers) {
  Lanes::Address verified = address;
  if (encrypted && !settings_.tls->server_name.empty())
    verified.named.host = settings_.tls->server_name;
  return data_->Dial(encrypted ? control_->credentials()->context : nullptr,
                     verified, std::move(handlers));
}

}  // namespace kvferry::transport
