// The options that secure a connection between hosts.
#ifndef KVFERRY_CLI_SECURITY_H_
#define KVFERRY_CLI_SECURITY_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/rig/site.h"
#include "cli/command.h"

namespace kvferry::cli {

struct Security {
  Tls tls;
  bool insecure = false;

  // Appends options that point into this object.
  void AddOptions(std::vector<Option>& options);

  // Checks the options and the files. The site has no address yet.
  absl::StatusOr<bench::Site> ToSite() const;

  // For talking to an agent. Where no option is given, the files are those that
  // an agent here would take from its environment.
  absl::StatusOr<std::optional<Tls>> TlsOfAgent() const;

  // The arguments that give another process the same settings.
  std::vector<std::string> ToArguments() const;
};

}  // namespace kvferry::cli

#endif  // KVFERRY_CLI_SECURITY_H_
