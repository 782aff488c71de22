// Reads the files of mutual TLS.
#ifndef KVFERRY_AGENT_CONTROL_CREDENTIALS_H_
#define KVFERRY_AGENT_CONTROL_CREDENTIALS_H_

#include <string>

#include "absl/status/statusor.h"
#include "kvferry/agent.h"

namespace kvferry::control {

// PEM text.
struct Credentials {
  std::string cert;
  std::string key;
  std::string ca;
};

// Checks that each file holds what it should, and that the key is the
// certificate's. gRPC would only fail every handshake.
absl::StatusOr<Credentials> ReadCredentials(const Tls& tls);

}  // namespace kvferry::control

#endif  // KVFERRY_AGENT_CONTROL_CREDENTIALS_H_
