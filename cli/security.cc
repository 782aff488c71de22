#include "cli/security.h"

#include <cstdlib>

#include "agent/base/status.h"
#include "bench/rig/channel.h"

namespace kvferry::cli {

void Security::AddOptions(std::vector<Option>& options) {
  options.insert(
      options.end(),
      {{"--tls-cert", "FILE", "This host's certificate, for mutual TLS",
        &tls.cert},
       {"--tls-key", "FILE", "Its private key", &tls.key},
       {"--tls-ca", "FILE", "The authority that signed both hosts'", &tls.ca},
       {"--tls-server-name", "NAME",
        "The name in the listener's certificate, if not its host",
        &tls.server_name},
       {"--insecure", "", "Go beyond loopback without TLS", &insecure}});
}

absl::StatusOr<bench::Site> Security::ToSite() const {
  if ((tls.cert + tls.key + tls.ca + tls.server_name).empty()) {
    return bench::Site{.insecure = insecure};
  }
  if (tls.cert.empty() || tls.key.empty() || tls.ca.empty()) {
    return Invalid("TLS needs all of --tls-cert, --tls-key and --tls-ca");
  }
  if (insecure) return Invalid("give the TLS files or --insecure, not both");
  KVFERRY_RETURN_IF_ERROR(bench::CheckTlsFiles(tls));
  return bench::Site{.tls = tls};
}

absl::StatusOr<std::optional<Tls>> Security::TlsOfAgent() const {
  Security chosen = *this;
  const auto inherit = [&](const char* variable, std::string& field) {
    const char* value = std::getenv(variable);
    if (value != nullptr && field.empty() && !insecure) field = value;
  };
  inherit("KVFERRY_TLS_CERT", chosen.tls.cert);
  inherit("KVFERRY_TLS_KEY", chosen.tls.key);
  inherit("KVFERRY_TLS_CA", chosen.tls.ca);
  inherit("KVFERRY_TLS_SERVER_NAME", chosen.tls.server_name);
  KVFERRY_ASSIGN_OR_RETURN(const bench::Site site, chosen.ToSite());
  return site.tls;
}

std::vector<std::string> Security::ToArguments() const {
  if (insecure) return {"--insecure"};
  if (tls.cert.empty()) return {};
  return {"--tls-cert=" + tls.cert, "--tls-key=" + tls.key,
          "--tls-ca=" + tls.ca};
}

}  // namespace kvferry::cli
