// The settings of a sidecar, or of an agent that an operator sets up. Each is a
// key in a YAML file, a variable and a flag, in rising order of precedence.
#ifndef KVFERRY_AGENT_CONFIG_CONFIG_H_
#define KVFERRY_AGENT_CONFIG_CONFIG_H_

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/agent.h"
#include "kvferry/logging.h"

namespace kvferry::config {

using Values = std::vector<std::string>;

struct Config {
  AgentOptions agent;
  LogOptions log;
  std::string socket;
  mode_t socket_mode = 0600;
  absl::Duration grace = absl::Seconds(30);
};

struct Setting {
  std::string Flag() const;      // "--tls-cert"
  std::string Variable() const;  // "KVFERRY_TLS_CERT"

  std::string key;    // "tls.cert"
  std::string value;  // What it takes: "FILE" and "PATH" are paths, and "LIST"
                      // has any number of values. All others have one.
  std::string help;
  absl::Status (*set)(Config& config, const Values& values);
  std::optional<Values> (*get)(const Config& config);  // Nothing for no value.
};

const std::vector<Setting>& AllSettings();

// Reads the file, or with none the one that KVFERRY_CONFIG names; then the
// variables; then `flags`, by key. It checks each value alone.
absl::StatusOr<Config> ReadConfig(
    const std::string& file, const std::map<std::string, std::string>& flags);

// Sets one setting, from a flag's or a variable's text.
absl::Status SetByKey(Config& config, const std::string& key,
                      const std::string& text);

// For an engine: the sidecar that KVFERRY_SIDECAR names, which has all other
// settings, or else what ReadConfig gives.
absl::StatusOr<Config> ReadEngineConfig();

// Checks the agent's settings together, and its TLS files.
absl::Status CheckAgent(const Config& config);

// The settings as they were understood, defaults too, as a file would hold
// them.
std::string Show(const Config& config);

// Applies the settings for logs.
absl::Status StartLogging(const Config& config);

// Seconds, or a time with units such as "90s" or "2m".
absl::StatusOr<absl::Duration> ParseTime(const std::string& text);

}  // namespace kvferry::config

#endif  // KVFERRY_AGENT_CONFIG_CONFIG_H_
