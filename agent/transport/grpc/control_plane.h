// gRPC: the port that an agent listens on, and its calls to others.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_CONTROL_PLANE_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_CONTROL_PLANE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "agent/base/address.h"
#include "agent/base/loop.h"
#include "agent/config/credentials.h"
#include "agent/transport/link.h"
#include "agent/transport/network.h"
#include "kvferry/agent.h"

namespace kvferry::transport {

inline constexpr char kGetStatusMethod[] = "/kvferry.v1.Monitor/GetStatus";
inline constexpr char kGetHostMethod[] = "/kvferry.v1.Monitor/GetHost";
inline constexpr char kLookupMethod[] = "/kvferry.v1.Agent/Lookup";

// What the agent does with calls that come in. All of these run on the loop.
struct Handlers {
  std::function<void(std::unique_ptr<Channel>)> connect;
  // A connection to the port that is not gRPC's. See ControlPlane::Admit.
  std::function<void(File, const Address& from)> lane;
  // For gRPC's health service.
  std::function<bool()> ready;
  // By method: calls that take and give one serialized message.
  std::map<std::string, std::function<absl::StatusOr<std::string>(
                            const Address& caller, const std::string& request)>>
      queries;
};

class ControlPlane {
 public:
  static absl::StatusOr<std::unique_ptr<ControlPlane>> Create(
      const AddressRange& listen, const std::optional<Tls>& tls, Loop& loop,
      const Handlers& handlers);

  // Not on the loop's thread, and only once every channel has been destroyed.
  virtual ~ControlPlane() = default;

  virtual int port() const = 0;

  // Why a new peer could not connect just now. OK if it could.
  virtual absl::Status health() const = 0;

  // Of the certificate in use. Without TLS, never.
  virtual absl::Time expiry() const = 0;

  // The current ones. Null without TLS.
  virtual std::shared_ptr<const config::Credentials> credentials() const = 0;

  // A lane is cut after some seconds, unless this is called. Thread-safe.
  virtual void Admit(const Address& from) = 0;

  // On the loop's thread. Every call makes a connection of its own, so that no
  // backoff from an earlier failure delays it. Most failures come as OnBroken.
  virtual absl::StatusOr<std::unique_ptr<Channel>> Dial(
      const Address& address) = 0;

  // On the loop's thread: Handlers::ready has another answer.
  virtual void OnReadinessChanged() = 0;
};

// Makes one of an agent's Handlers::queries, and blocks. It needs no agent
// here.
absl::StatusOr<std::string> Query(const Address& address,
                                  const std::optional<Tls>& tls,
                                  const std::string& method, Duration timeout,
                                  const std::string& request = "",
                                  const Interrupted& interrupted = {});

// Whether gRPC is running in this process, for anyone.
bool GrpcIsRunning();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_CONTROL_PLANE_H_
