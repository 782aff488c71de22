// The lanes that UCX chose for an endpoint.
#ifndef KVFERRY_AGENT_TRANSPORT_UCX_RAILS_H_
#define KVFERRY_AGENT_TRANSPORT_UCX_RAILS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct ucp_ep;

namespace kvferry::transport {

struct Rails {
  // UCX has no call that lists lanes in every version, and none that says what
  // each is for, so this reads what ucp_ep_print_info prints. Both fail unless
  // every lane is a verbs transport.
  static absl::StatusOr<Rails> Of(ucp_ep* endpoint);
  static absl::StatusOr<Rails> Parse(std::string_view printed);

  std::string names;  // Such as "rc_mlx5/mlx5_0:1 ud_mlx5/mlx5_0:1".
  // Whether a reliable connection is set up for one-sided operations.
  bool reads = false;
  // UCX's memory domains at the two ends of the reliable connections, as bits.
  // It emulates a get of memory that these have not registered.
  uint64_t local_domains = 0;
  uint64_t remote_domains = 0;
};

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_UCX_RAILS_H_
