// A sidecar in a child process, which ends with this object.
#ifndef KVFERRY_TRIAL_RIG_SIDECAR_H_
#define KVFERRY_TRIAL_RIG_SIDECAR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "trial/rig/child.h"
#include "trial/rig/site.h"

namespace kvferry::trial {

class Sidecar {
 public:
  static absl::StatusOr<std::unique_ptr<Sidecar>> Start(const Path& path);

  // The child's part: what `kvferry serve` runs, until the parent hangs up.
  static absl::Status Serve(const std::string& socket, const Path& path);

  Sidecar(const Sidecar&) = delete;
  ~Sidecar() { RemoveSocket(); }

  std::string socket() const { return folder_ + "/agent.sock"; }

  // Once the engine has attached, so that a kill leaves nothing behind.
  void RemoveSocket() const;

 private:
  explicit Sidecar(std::string folder) : folder_(std::move(folder)) {}

  const std::string folder_;
  std::unique_ptr<Child> child_;  // First, so that it outlasts the lifeline.
  Socket lifeline_;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_SIDECAR_H_
