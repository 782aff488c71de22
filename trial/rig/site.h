// Where the prefill processes run, and how they are reached.
#ifndef KVFERRY_TRIAL_RIG_SITE_H_
#define KVFERRY_TRIAL_RIG_SITE_H_

#include <optional>
#include <string>
#include <vector>

#include "kvferry/agent.h"
#include "trial/pools/memory.h"
#include "trial/rig/socket.h"

namespace kvferry::trial {

struct Site {
  // Of a `kvferry bench --listen`. Without it, they are children of this one.
  std::optional<Address> address;
  std::optional<Tls> tls;
  bool insecure = false;
  std::string
      data_ports;  // Where a prefill process listens. Empty is anywhere.
  std::vector<std::string> prefill_nics;  // As for UseNics.
  std::string sidecar;  // The socket that a prefill process attaches to.

  // For a site that has an address.
  absl::Status CheckSecurity() const {
    if (address->loopback() || tls || insecure) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "going beyond loopback needs --tls-cert, --tls-key and --tls-ca, or "
        "--insecure on a network that you trust");
  }
};

// How pages travel.
struct Path {
  std::string transport;                  // Empty leaves it to negotiation.
  MemoryKind memory = MemoryKind::kHost;  // The source's.
  int copy_threads = AgentOptions().copy_threads;
  std::optional<MemoryKind> destination_memory;  // See destination().
  int prefill_gpu = 0;
  int decode_gpu = 0;
  bool sidecars = false;  // One for each side.

  bool operator==(const Path&) const = default;
  MemoryKind destination() const {
    return destination_memory.value_or(
        memory == MemoryKind::kCuda ? memory : MemoryKind::kHost);
  }
  bool mapped() const {
    return transport == "shm" && memory == MemoryKind::kShared;
  }
  // The kind of host memory that a ceiling reads.
  MemoryKind filler() const {
    return memory == MemoryKind::kShared ? memory : MemoryKind::kHost;
  }
  bool networked() const {
    return transport == "tcp" || transport == "grpc" || transport == "rdma";
  }
};

inline AgentOptions OptionsFor(const Site& site, const Path& path) {
  AgentOptions options{.tls = site.tls,
                       .insecure = site.insecure,
                       .copy_threads = path.copy_threads};
  if (!path.transport.empty()) options.transports = {path.transport};
  return options;
}

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_SITE_H_
