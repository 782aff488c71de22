// This machine, as far as it decides which transports can work.
#ifndef KVFERRY_AGENT_BASE_HOST_H_
#define KVFERRY_AGENT_BASE_HOST_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "agent/base/address.h"

namespace kvferry {

struct Host {
  static Host This();

  bool SameAs(const Host& other) const {
    return !boot_id.empty() && boot_id == other.boot_id;
  }

  std::string boot_id;  // Empty where it cannot be read.
  // UCX wakes a shared-memory peer through a socket in this namespace.
  uint64_t network_namespace = 0;
  // Only a network knows these two.
  bool has_rdma = false;
  bool nvlink_fabric = false;
};

// The user whose socket is at the other end of a loopback connection.
std::optional<uid_t> OwnerOfConnection(const Address& from, int to_port);

// An address that others can use for an agent that listens on a wildcard: that
// of the only interface there is, or else of the default route's.
absl::StatusOr<Ip> OutwardAddress(bool allow_v6);

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_HOST_H_
