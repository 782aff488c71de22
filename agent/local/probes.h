// What an agent serves over HTTP: /metrics, /healthz and /readyz.
#ifndef KVFERRY_AGENT_LOCAL_PROBES_H_
#define KVFERRY_AGENT_LOCAL_PROBES_H_

#include <memory>

#include "agent/telemetry/http.h"

namespace kvferry::local {

class LocalAgent;

// No answer waits for the loop without a bound. The server must not outlive the
// agent.
absl::StatusOr<std::unique_ptr<telemetry::HttpServer>> ServeProbes(
    LocalAgent& local, const AddressRange& range);

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_PROBES_H_
