#include "cli/security.h"

#include "agent/base/status.h"
#include "agent/config/config.h"
#include "agent/config/credentials.h"

namespace kvferry::cli {

void Security::AddOptions(std::vector<Option>& options) {
  options.insert(
      options.end(),
      {{"--tls-cert", "FILE", "This host's certificate, for mutual TLS",
        &tls.cert},
       {"--tls-key", "FILE", "Its private key", &tls.key},
       {"--tls-ca", "FILE", "The CA that signed both hosts'", &tls.ca},
       {"--tls-server-name", "NAME",
        "The name in the listener's certificate, if not its host",
        &tls.server_name},
       {"--insecure", "", "Go beyond loopback without TLS", &insecure}});
}

absl::StatusOr<trial::Site> Security::ToSite() const {
  if ((tls.cert + tls.key + tls.ca + tls.server_name).empty()) {
    return trial::Site{.insecure = insecure};
  }
  if (tls.cert.empty() || tls.key.empty() || tls.ca.empty()) {
    return Invalid("TLS needs all of --tls-cert, --tls-key and --tls-ca");
  }
  if (insecure) return Invalid("give the TLS files or --insecure, not both");
  KVFERRY_RETURN_IF_ERROR(config::ReadCredentials(tls).status());
  return trial::Site{.tls = tls};
}

absl::StatusOr<AgentOptions> Security::OptionsOfAgent(
    std::map<std::string, std::string> flags, const std::string& file) const {
  flags.insert({{"tls.cert", tls.cert},
                {"tls.key", tls.key},
                {"tls.ca", tls.ca},
                {"tls.server_name", tls.server_name}});
  KVFERRY_ASSIGN_OR_RETURN(config::Config config,
                           config::ReadConfig(file, flags));
  const Security chosen{insecure ? tls : config.agent.tls.value_or(Tls()),
                        insecure};
  KVFERRY_ASSIGN_OR_RETURN(const trial::Site site, chosen.ToSite());
  config.agent.tls = site.tls;
  config.agent.insecure |= insecure;
  return config.agent;
}

std::vector<std::string> Security::ToArguments() const {
  if (insecure) return {"--insecure"};
  if (tls.cert.empty()) return {};
  return {"--tls-cert=" + tls.cert, "--tls-key=" + tls.key,
          "--tls-ca=" + tls.ca};
}

}  // namespace kvferry::cli
