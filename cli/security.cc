#include "cli/security.h"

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

std::vector<std::string> Security::ToArguments() const {
  if (insecure) return {"--insecure"};
  if (tls.cert.empty()) return {};
  return {"--tls-cert=" + tls.cert, "--tls-key=" + tls.key,
          "--tls-ca=" + tls.ca};
}

}  // namespace kvferry::cli
