// An agent's answers to the calls in monitor.proto, and to Lookup.
#ifndef KVFERRY_AGENT_LOCAL_STATUS_H_
#define KVFERRY_AGENT_LOCAL_STATUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include "agent/base/address.h"

namespace kvferry {
namespace v1 {
class Host;
}

namespace session {
struct LoopState;
}
namespace local {

class LocalAgent;

// Serialized answers, on the loop's thread. Their cost does not grow with the
// number of offers or pulls.
absl::StatusOr<std::string> AnswerGetStatus(LocalAgent& local,
                                            session::LoopState& state,
                                            const Address& caller,
                                            const std::string& request);
absl::StatusOr<std::string> AnswerGetHost(LocalAgent& local,
                                          session::LoopState& state,
                                          const Address& caller,
                                          const std::string& request);
absl::StatusOr<std::string> AnswerLookup(LocalAgent& local,
                                         session::LoopState& state,
                                         const Address& caller,
                                         const std::string& request);

// All of a Host that needs no agent.
v1::Host DescribeHost();

}  // namespace local
}  // namespace kvferry

#endif  // KVFERRY_AGENT_LOCAL_STATUS_H_
