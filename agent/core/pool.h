// A pool of this process, as the state machines see it.
#ifndef KVFERRY_AGENT_CORE_POOL_H_
#define KVFERRY_AGENT_CORE_POOL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "agent/core/ticket.h"
#include "agent/plan/eraser.h"
#include "agent/plan/offered_slots.h"
#include "agent/plan/pool_memory.h"
#include "kvferry/v1/agent.pb.h"

namespace kvferry::core {

// Immutable once shared, but for `offered`. It does not keep the memory alive:
// its owner does, until the pool's offers and pulls are final.
struct Pool {
  Pool(Issuer issuer, plan::PoolMemory found, v1::Pool description)
      : issuer(std::move(issuer)),
        geometry(std::move(found.geometry)),
        regions(std::move(found.regions)),
        location(found.location),
        eraser(geometry),
        offered(*geometry),
        description(std::move(description)) {}

  uint32_t id() const { return issuer.origin.pool; }

  Issuer issuer;
  std::shared_ptr<const plan::Geometry> geometry;
  std::vector<std::byte*> regions;
  Location location;
  plan::Eraser eraser;
  mutable plan::OfferedSlots offered;
  v1::Pool description;
  int rank = 0;
  int ranks = 1;
  absl::Status writable;  // Why it cannot be a destination.
  // How a peer can read it in place. It has no regions where none can.
  v1::Memory memory;
};

using PoolPtr = std::shared_ptr<const Pool>;

}  // namespace kvferry::core

#endif  // KVFERRY_AGENT_CORE_POOL_H_
