// The prefill side of the demo and the benchmark. It does as a Prefill tells
// it.
#ifndef KVFERRY_TRIAL_RIG_WORKER_H_
#define KVFERRY_TRIAL_RIG_WORKER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trial/rig/site.h"

namespace kvferry::trial {

// The whole life of a Child: serves its socket until that closes.
absl::Status RunWorker(const Site& site);

// Listens on site.address, says where to `listening`, and starts a Child with
// `options` for each connection. Returns only on failure.
absl::Status ServeWorkers(const Site& site,
                          const std::vector<std::string>& options,
                          const std::function<void(const Address&)>& listening);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_WORKER_H_
