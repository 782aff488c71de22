// What a benchmark records of a host, and the NICs that it uses there.
#ifndef KVFERRY_TRIAL_RIG_MACHINE_H_
#define KVFERRY_TRIAL_RIG_MACHINE_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace kvferry::trial {

using Facts = std::vector<std::pair<std::string, std::string>>;

Facts DescribeMachine();

// Keeps this process's later rdma links to these ports, such as "mlx5_0:1".
// Call it before any thread starts. With none, it changes nothing.
absl::Status UseNics(const std::vector<std::string>& ports);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_MACHINE_H_
