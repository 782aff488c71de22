// The calls beside Connect: health, reflection and the agent's queries.
//
// gRPC's own health and reflection services would each bring threads that poll,
// are switched on for a whole process, and cannot see a generic service.
#ifndef KVFERRY_AGENT_TRANSPORT_GRPC_SERVICES_H_
#define KVFERRY_AGENT_TRANSPORT_GRPC_SERVICES_H_

#include <memory>
#include <set>

#include "agent/transport/grpc/call.h"

namespace kvferry::transport {

// Every answer comes from the loop, so an agent whose loop is stuck gives none.
// Destroy it only when the call_count is empty.
class Services {
 public:
  explicit Services(Handlers handlers) : handlers_(std::move(handlers)) {}

  // On the queue's thread.
  void Serve(std::shared_ptr<Arrival> arrival);

  // On the loop's thread.
  void OnReadinessChanged();

 private:
  class Exchange;

  const Handlers handlers_;
  std::set<std::shared_ptr<Exchange>> exchanges_;  // For the loop's thread.
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_GRPC_SERVICES_H_
