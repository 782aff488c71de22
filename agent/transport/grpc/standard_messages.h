// The messages of gRPC's health and reflection services, as bytes.
//
// They have no generated code here. Protobuf ends a process in which two
// libraries register one file, and the engine may well have these.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_STANDARD_MESSAGES_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_STANDARD_MESSAGES_H_

#include <string>

#include "absl/status/statusor.h"

namespace kvferry::transport {

// With the numbers of grpc.health.v1.
enum class Health { kServing = 1, kNotServing = 2, kServiceUnknown = 3 };

absl::StatusOr<std::string> HealthRequestService(const std::string& request);
std::string HealthResponse(Health health);

// Describes the services on an agent's port, and nothing else of the process.
absl::StatusOr<std::string> ReflectionResponse(const std::string& request);

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_STANDARD_MESSAGES_H_
