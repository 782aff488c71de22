// An agent's answers to the calls in monitor.proto.
#ifndef KVFERRY_AGENT_RUNTIME_MONITOR_H_
#define KVFERRY_AGENT_RUNTIME_MONITOR_H_

#include <cstdint>
#include <optional>
#include <string>

namespace kvferry {
namespace v1 {
class Host;
}

namespace runtime {

class Engine;
struct Parts;

// Serialized answers, on the loop's thread. Their cost does not grow with the
// number of offers or pulls.
std::string AnswerGetStatus(Engine& engine, Parts& parts);
std::string AnswerGetHost(Engine& engine, Parts& parts);

// All of a Host that needs no agent.
v1::Host DescribeHost();

// Nothing where that agent keeps it from this caller.
std::optional<uint64_t> IncarnationOf(const v1::Host& host);

}  // namespace runtime
}  // namespace kvferry

#endif  // KVFERRY_AGENT_RUNTIME_MONITOR_H_
