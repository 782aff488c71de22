// Gives gRPC's server only certificates that have passed our checks.
#ifndef KVFERRY_AGENT_CONTROL_SERVER_CREDENTIALS_H_
#define KVFERRY_AGENT_CONTROL_SERVER_CREDENTIALS_H_

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "agent/control/credentials.h"

namespace kvferry::control {

// Each handshake takes the current ones. `source` must outlive the server.
class ServerCredentials {
 public:
  explicit ServerCredentials(const RotatingCredentials& source)
      : source_(source) {}

  std::shared_ptr<grpc::ServerCredentials> ForGrpc();

 private:
  const RotatingCredentials& source_;
  std::mutex mutex_;
  std::shared_ptr<const Credentials> given_;
};

}  // namespace kvferry::control

#endif  // KVFERRY_AGENT_CONTROL_SERVER_CREDENTIALS_H_
