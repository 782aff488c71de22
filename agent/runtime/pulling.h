// Connects pulls' state machines to sessions, devices and time.
#ifndef KVFERRY_AGENT_RUNTIME_PULLING_H_
#define KVFERRY_AGENT_RUNTIME_PULLING_H_

#include <functional>
#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "agent/core/pull.h"
#include "agent/runtime/errands.h"

namespace kvferry::runtime {

class TransferState;

// For the loop's thread. Destroy it only when every pull is final.
class Pulling {
 public:
  using Done = std::function<void(absl::StatusOr<Report>)>;

  Pulling(Context& context, Peers& peers, Errands& errands)
      : context_(context), peers_(peers), errands_(errands) {}

  // `state` hears of layers as they arrive.
  void Start(core::PullSpec spec, std::shared_ptr<TransferState> state,
             Done done);

  // These do nothing to a pull that is final.
  void OnPagesFree(uint64_t id, const absl::Status& status);
  void WantLayers(uint64_t id);
  void Cancel(uint64_t id);
  void CancelPool(uint32_t pool);

  // In order of id, until `visit` gives false.
  void ForEach(
      absl::FunctionRef<bool(uint64_t id, const core::Pull&)> visit) const;

 private:
  class Run;

  Context& context_;
  Peers& peers_;
  Errands& errands_;
  std::map<uint64_t, std::shared_ptr<Run>> runs_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_PULLING_H_
