// A pool of this agent, with what moves its bytes.
#ifndef KVFERRY_AGENT_DATA_LOCAL_POOL_H_
#define KVFERRY_AGENT_DATA_LOCAL_POOL_H_

#include <memory>

#include "agent/core/pool.h"
#include "agent/data/device_queue.h"
#include "agent/data/staging.h"
#include "agent/transport/ucx/nic_registration.h"

namespace kvferry::data {

struct LocalPool {
  core::PoolPtr pool;
  DeviceQueue* queue = nullptr;  // The agent's, for this pool's device.
  std::shared_ptr<transport::NicRegistration> nics;
  Staging* staging = nullptr;  // Likewise. Null where it has none.
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_LOCAL_POOL_H_
