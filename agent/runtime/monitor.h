// An agent's answers to the calls in monitor.proto.
#ifndef KVFERRY_AGENT_RUNTIME_MONITOR_H_
#define KVFERRY_AGENT_RUNTIME_MONITOR_H_

#include <cstdint>
#include <optional>
#include <string>
#include "agent/base/address.h"

namespace kvferry {
namespace v1 {
class Host;
}

namespace runtime {

class Engine;
struct Parts;

// Serialized answers, on the loop's thread. Their cost does not grow with the
// number of offers or pulls.
absl::StatusOr<std::string> AnswerGetStatus(Engine& engine, Parts& parts,
                                            const Address& caller);
absl::StatusOr<std::string> AnswerGetHost(Engine& engine, Parts& parts,
                                          const Address& caller);

// All of a Host that needs no agent.
v1::Host DescribeHost();

}  // namespace runtime
}  // namespace kvferry

#endif  // KVFERRY_AGENT_RUNTIME_MONITOR_H_
