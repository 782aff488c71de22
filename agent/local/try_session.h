// Tries a transport to another agent, with no ticket.
#ifndef KVFERRY_AGENT_LOCAL_TRY_SESSION_H_
#define KVFERRY_AGENT_LOCAL_TRY_SESSION_H_

#include <cstdint>

#include "agent/base/address.h"
#include "agent/base/clock.h"
#include "kvferry/agent.h"

namespace kvferry::local {

// Starts an agent with these options, and sets up a session as its first pull
// would. OK if a ping comes back through one of the options' transports.
// Otherwise the error says why each failed. Blocks.
absl::Status TrySession(const AgentOptions& options, const Address& peer,
                        uint64_t incarnation, Duration timeout);

}  // namespace kvferry::local

#endif  // KVFERRY_AGENT_LOCAL_TRY_SESSION_H_
