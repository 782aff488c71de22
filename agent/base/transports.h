// The transports, by name.
#ifndef KVFERRY_AGENT_BASE_TRANSPORTS_H_
#define KVFERRY_AGENT_BASE_TRANSPORTS_H_

#include <array>
#include <optional>
#include <string_view>

namespace kvferry {

// In order of preference.
enum class Transport { kShm, kCudaIpc, kRdma, kTcp, kGrpc };

inline constexpr std::array<std::string_view, 5> kTransportNames = {
    "shm", "cuda-ipc", "rdma", "tcp", "grpc"};

inline std::string_view Name(Transport kind) {
  return kTransportNames[static_cast<int>(kind)];
}

// The others use the control connection.
inline bool HasDataLink(Transport kind) {
  return kind != Transport::kCudaIpc && kind != Transport::kGrpc;
}

// Whether chunks of pages can travel on it.
inline bool CarriesPages(Transport kind) { return kind != Transport::kCudaIpc; }

// Its NICs may take seconds, on either side.
inline bool SlowToOpen(Transport kind) { return kind == Transport::kRdma; }

// TLS covers only the control connection, which carries grpc.
inline bool LeavesHostUnencrypted(Transport kind) {
  return kind == Transport::kRdma || kind == Transport::kTcp;
}

inline constexpr std::string_view kWhyNoStream =
    "cuda-ipc is the only transport that both sides allow, and it cannot map "
    "these pools; allow shm too";

inline constexpr std::string_view kWhyWithheld =
    "under TLS, pages cross hosts only by grpc, which encrypts them; on a "
    "network that you trust, name rdma or tcp in `transports` on both sides, "
    "which is several times as fast";

inline std::optional<Transport> FindTransport(std::string_view name) {
  for (size_t i = 0; i < kTransportNames.size(); ++i) {
    if (kTransportNames[i] == name) return static_cast<Transport>(i);
  }
  return std::nullopt;
}

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_TRANSPORTS_H_
