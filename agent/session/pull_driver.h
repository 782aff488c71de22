// Connects pulls' state machines to peers, devices and time.
#ifndef KVFERRY_AGENT_SESSION_PULL_DRIVER_H_
#define KVFERRY_AGENT_SESSION_PULL_DRIVER_H_

#include <functional>
#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "agent/core/pull.h"
#include "agent/data/local_pool.h"
#include "agent/session/retried_requests.h"

namespace kvferry::session {

// For the executor's thread. Destroy it only when every pull is final.
class PullDriver {
 public:
  // As in core::Pull::Effects.
  struct Observer {
    std::function<void(int)> layers;
    std::function<void(absl::StatusOr<Report>)> done;
  };

  PullDriver(Environment& environment, Peers& peers, RetriedRequests& requests)
      : environment_(environment), peers_(peers), requests_(requests) {}

  // `destination` is the spec's pool.
  void Start(core::PullSpec spec, data::LocalPool destination,
             Observer observer);

  // These do nothing to a pull that is final.
  void OnPagesFree(uint64_t id, const absl::Status& status);
  void WantLayers(uint64_t id);
  void Cancel(uint64_t id);
  void CancelPool(uint32_t pool);

  // In order of id, until `visit` gives false.
  void ForEach(absl::FunctionRef<bool(const core::Pull&)> visit) const;

 private:
  class Run;

  Environment& environment_;
  Peers& peers_;
  RetriedRequests& requests_;
  std::map<uint64_t, std::shared_ptr<Run>> runs_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PULL_DRIVER_H_
