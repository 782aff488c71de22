// What an agent serves over HTTP: /metrics, /healthz and /readyz.
#ifndef KVFERRY_AGENT_RUNTIME_PROBES_H_
#define KVFERRY_AGENT_RUNTIME_PROBES_H_

#include <memory>

#include "agent/telemetry/http.h"

namespace kvferry::runtime {

class Engine;

// No answer waits for the loop without a bound. The server must not outlive the
// engine.
absl::StatusOr<std::unique_ptr<telemetry::HttpServer>> ServeProbes(
    Engine& engine, const AddressRange& range);

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_PROBES_H_
