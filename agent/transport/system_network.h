// This machine's network: gRPC, sockets and UCX.
#ifndef KVFERRY_AGENT_TRANSPORT_SYSTEM_NETWORK_H_
#define KVFERRY_AGENT_TRANSPORT_SYSTEM_NETWORK_H_

#include <memory>
#include <string>

#include "agent/base/loop.h"
#include "agent/config/checked_options.h"
#include "agent/transport/grpc/control_plane.h"
#include "agent/transport/network.h"
#include "agent/transport/tcp/data_threads.h"
#include "agent/transport/ucx/ucx.h"

namespace kvferry::transport {

class SystemNetwork final : public Network {
 public:
  SystemNetwork(const config::Settings& settings, Loop& loop,
                telemetry::Counters& counters)
      : settings_(settings),
        loop_(loop),
        counters_(counters),
        ucx_(std::make_unique<Ucx>(loop, counters)) {}

  // Before any other call, and not on the loop's thread.
  absl::Status Listen(Handlers handlers);

  // In this order, once every session has ended. The first is for the loop's
  // thread, and the second for any other, while the loop still runs.
  void CloseLinks() {
    ucx_.reset();
    data_.reset();
  }
  void CloseControl() { control_.reset(); }

  ControlPlane& control() const { return *control_; }
  Ucx& ucx() const { return *ucx_; }

  Host host() const override;
  absl::StatusOr<std::unique_ptr<Channel>> Dial(
      const Address& address) override {
    return control_->Dial(address);
  }
  void OpenLink(Transport transport, Side side, const Ip& peer,
                const NicChoice& nics,
                const std::shared_ptr<Link::Receiver>& receiver,
                Opened opened) override;
  std::shared_ptr<Lanes> AcceptLanes(bool encrypted, uint64_t incarnation,
                                     Lanes::Handlers handlers) override {
    auto lanes = data_->Accept(encrypted, incarnation, std::move(handlers));
    lanes_wanted_ |= lanes != nullptr;
    return lanes;
  }
  std::shared_ptr<Lanes> DialLanes(bool encrypted,
                                   const Lanes::Address& address,
                                   Lanes::Handlers handlers) override;

 private:
  const config::Settings& settings_;
  Loop& loop_;
  telemetry::Counters& counters_;
  const Host host_ = Host::This();
  std::unique_ptr<Ucx> ucx_;
  std::optional<DataThreads> data_{std::in_place, loop_, counters_};
  bool lanes_wanted_ = false;
  std::unique_ptr<ControlPlane> control_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_SYSTEM_NETWORK_H_
