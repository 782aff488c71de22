// What all parts of one agent share.
#ifndef KVFERRY_AGENT_RUNTIME_CONTEXT_H_
#define KVFERRY_AGENT_RUNTIME_CONTEXT_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "agent/base/background.h"
#include "agent/base/loop.h"
#include "agent/base/random.h"
#include "agent/control/control_plane.h"
#include "agent/core/ledger.h"
#include "agent/device/host_device.h"
#include "agent/runtime/settings.h"
#include "agent/telemetry/counters.h"
#include "agent/telemetry/metrics.h"
#include "agent/transport/host.h"
#include "agent/transport/ucx.h"

namespace kvferry::runtime {

struct Context {
  Context(Settings settings, std::unique_ptr<Loop> loop)
      : settings(std::move(settings)),
        loop(std::move(loop)),
        ledger(this->loop->clock(), this->settings.limits.names),
        host_device(device::CreateHostDevice(this->settings.copy_threads)),
        ucx(std::make_unique<transport::Ucx>(*this->loop, counters)) {}

  Time Now() const { return loop->clock().Now(); }

  const Settings settings;
  const transport::Host host = transport::Host::This();
  const uint64_t incarnation = Random<uint64_t>();
  telemetry::Counters counters;
  telemetry::Metrics metrics{transport::kKindNames, Version()};
  const std::unique_ptr<Loop> loop;
  // Maps and unmaps memory. A borrow's mapping may outlive the agent.
  const std::shared_ptr<Background> background =
      std::make_shared<Background>("kvferry-map");
  core::Ledger ledger;
  // These three are gone once the agent has closed.
  std::shared_ptr<device::Device> host_device;
  std::unique_ptr<transport::Ucx> ucx;
  std::unique_ptr<control::ControlPlane> control;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_CONTEXT_H_
