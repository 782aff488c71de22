// The options that secure a connection between hosts.
#ifndef KVFERRY_CLI_SECURITY_H_
#define KVFERRY_CLI_SECURITY_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "trial/rig/site.h"

namespace kvferry::cli {

struct Security {
  Tls tls;
  bool insecure = false;

  // Appends options that point into this object.
  void AddOptions(std::vector<Option>& options);

  // Checks the options and the files. The site has no address yet.
  absl::StatusOr<trial::Site> ToSite() const;

  // What an agent here would take from `file` or KVFERRY_CONFIG, and KVFERRY_*,
  // overruled by these options and by `flags`, which are settings by key.
  absl::StatusOr<AgentOptions> OptionsOfAgent(
      std::map<std::string, std::string> flags = {},
      const std::string& file = "") const;

  // The arguments that give another process the same settings.
  std::vector<std::string> ToArguments() const;
};

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_SECURITY_H_
