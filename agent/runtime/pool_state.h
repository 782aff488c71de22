// What copies of a Pool share.
#ifndef KVFERRY_AGENT_RUNTIME_POOL_STATE_H_
#define KVFERRY_AGENT_RUNTIME_POOL_STATE_H_

#include <memory>
#include <string>

#include "agent/runtime/engine.h"
#include "agent/runtime/registration.h"

namespace kvferry::runtime {

// Held by Pool handles, and by offers and pulls until they are final.
class PoolState {
 public:
  PoolState(std::shared_ptr<AgentState> agent,
            std::shared_ptr<const Registration> pool)
      : agent(std::move(agent)),
        pool(std::move(pool)),
        issuer(this->pool->issuer.ToString()) {}

  // It has no work left by now, so this does not block.
  ~PoolState() { Close(); }

  Engine& engine() const { return *agent->engine; }

  void Close() const {
    if (!engine().birthplace().forked())
      engine().activity().ClosePool(pool->id());
  }

  const std::shared_ptr<AgentState> agent;
  const std::shared_ptr<const Registration> pool;
  const std::string issuer;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_POOL_STATE_H_
