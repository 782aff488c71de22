// What sessions stand on. The simulation replaces the three interfaces.
#ifndef KVFERRY_AGENT_SESSION_ENVIRONMENT_H_
#define KVFERRY_AGENT_SESSION_ENVIRONMENT_H_

#include <cstdint>

#include "agent/base/executor.h"
#include "agent/config/checked_options.h"
#include "agent/data/mapper.h"
#include "agent/telemetry/counters.h"
#include "agent/telemetry/metrics.h"
#include "agent/transport/network.h"

namespace kvferry::session {

struct Environment {
  Time Now() const { return executor.clock().Now(); }

  const config::Settings& settings;
  const uint64_t incarnation;
  Executor& executor;
  transport::Network& network;
  data::Mapper& mapper;
  telemetry::Counters& counters;
  telemetry::Metrics& metrics;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_ENVIRONMENT_H_
