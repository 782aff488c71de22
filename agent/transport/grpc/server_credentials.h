// Gives gRPC's server only certificates that have passed our checks.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_SERVER_CREDENTIALS_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_SERVER_CREDENTIALS_H_

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "agent/config/credentials.h"

namespace kvferry::transport {

// Each handshake takes the current ones. `source` must outlive the server.
class ServerCredentials {
 public:
  explicit ServerCredentials(const config::RotatingCredentials& source)
      : source_(source) {}

  std::shared_ptr<grpc::ServerCredentials> ForGrpc();

 private:
  const config::RotatingCredentials& source_;
  std::mutex mutex_;
  std::shared_ptr<const config::Credentials> given_;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_SERVER_CREDENTIALS_H_
