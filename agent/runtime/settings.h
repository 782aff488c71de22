// An agent's options, checked and parsed.
#ifndef KVFERRY_AGENT_RUNTIME_SETTINGS_H_
#define KVFERRY_AGENT_RUNTIME_SETTINGS_H_

#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/control/allow_list.h"
#include "agent/transport/kind.h"
#include "kvferry/agent.h"

namespace kvferry::runtime {

struct Settings {
  static absl::StatusOr<Settings> From(const AgentOptions& options);

  bool Allows(transport::Kind kind) const { return transports.contains(kind); }

  AddressRange listen;
  std::optional<AddressRange> http;
  std::optional<PortRange> data_ports;
  Address advertise;  // Port 0 stands for the port that gets bound.
  std::optional<Tls> tls;
  bool insecure = false;
  std::set<transport::Kind> transports;  // In order of preference.
  // Left out because they would not encrypt, and the options did not name them.
  bool withholds_plain_text = false;
  control::DialPolicy dial;
  int copy_threads = 1;
  Limits limits;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_SETTINGS_H_
