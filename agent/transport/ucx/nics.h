// This host's RDMA NICs, as sysfs shows them.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kvferry::transport {

inline constexpr std::string_view kNoRdmaDevice =
    "there is no RDMA device in /dev/infiniband";

// Whether this process can open any RDMA device. A container often sees the
// host's in sysfs without being given one.
bool HasRdmaDevice();

// The active ports nearest to each of `gpus`, which are PCI addresses, or all
// of them where there is no GPU or sysfs does not place one. Names are UCX's,
// such as "mlx5_0:1". Where the comma-separated `wanted` names active ports,
// only those are candidates.
absl::StatusOr<std::vector<std::string>> ChooseNics(
    const std::set<std::string>& gpus, std::string_view wanted,
    const std::string& sysfs = "/sys");

// For the end of an error that a limit on locked memory may have caused. Empty
// where there is no limit.
std::string MemlockHint();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_
