// An agent's options, checked and parsed.
#ifndef KVFERRY_AGENT_CONFIG_CHECKED_OPTIONS_H_
#define KVFERRY_AGENT_CONFIG_CHECKED_OPTIONS_H_

#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/transports.h"
#include "agent/config/allow_list.h"
#include "kvferry/agent.h"

namespace kvferry::config {

struct Settings {
  static absl::StatusOr<Settings> From(const AgentOptions& options);

  bool Allows(Transport kind) const { return transports.contains(kind); }

  AddressRange listen;
  std::optional<AddressRange> http;
  std::optional<PortRange> data_ports;
  Address advertise;  // Port 0 stands for the port that gets bound.
  std::optional<Tls> tls;
  bool insecure = false;
  std::set<Transport> transports;  // In order of preference.
  // Left out because they would not encrypt, and the options did not name them.
  bool withholds_plain_text = false;
  config::DialPolicy dial;
  int copy_threads = 1;
  Limits limits;
  int64_t staging_bytes = 0;
  int gpu_sms = 0;
};

}  // namespace kvferry::config

#endif  // KVFERRY_AGENT_CONFIG_CHECKED_OPTIONS_H_
