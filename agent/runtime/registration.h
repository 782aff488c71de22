// A registered pool, as the loop sees it.
#ifndef KVFERRY_AGENT_RUNTIME_REGISTRATION_H_
#define KVFERRY_AGENT_RUNTIME_REGISTRATION_H_

#include "absl/status/status.h"
#include "agent/core/pool.h"
#include "agent/transport/pins.h"

namespace kvferry::runtime {

class Copier;

// Every core::Pool that the runtime makes is one of these.
struct Registration : core::Pool {
  using core::Pool::Pool;

  static const Registration& Of(const core::Pool& pool) {
    return static_cast<const Registration&>(pool);
  }

  Location location;
  Copier* copier = nullptr;  // The engine's, for this pool's device.
  absl::Status writable;     // Why it cannot be a destination.
  std::shared_ptr<transport::Pins> pins;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_REGISTRATION_H_
