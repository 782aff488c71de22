// This host's RDMA NICs, as sysfs shows them.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/transport/link.h"

namespace kvferry::transport {

inline constexpr std::string_view kNoRdmaDevice =
    "there is no RDMA device in /dev/infiniband";

// Whether this process can open any RDMA device. A container often sees the
// host's in sysfs without being given one.
bool HasRdmaDevice();

// Of the active ports that this process can open. Names are UCX's, such as
// "mlx5_0:1". `wanted` is UCX_NET_DEVICES, unless that names no such port.
//
// The first turn has the ports nearest to the GPU with this PCI address, or all
// where sysfs does not place it, and of those the fastest. A later turn fails
// where it would have nothing new to try.
absl::StatusOr<std::vector<std::string>> ChooseNics(
    const std::string& gpu, const NicChoice& choice, std::string_view wanted,
    const std::string& root = "/");

// For the end of an error that a limit on locked memory may have caused. Empty
// where there is no limit.
std::string MemlockHint();

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_NICS_H_
