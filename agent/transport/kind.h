// The transports, by name.
#ifndef KVFERRY_AGENT_TRANSPORT_KIND_H_
#define KVFERRY_AGENT_TRANSPORT_KIND_H_

#include <array>
#include <optional>
#include <string_view>

namespace kvferry::transport {

// In order of preference.
enum class Kind { kShm, kCudaIpc, kRdma, kTcp, kGrpc };

// The two ends of a link.
enum class Side { kSource, kPuller };

inline constexpr std::array<std::string_view, 5> kKindNames = {
    "shm", "cuda-ipc", "rdma", "tcp", "grpc"};

inline std::string_view Name(Kind kind) {
  return kKindNames[static_cast<int>(kind)];
}

// The others use the control connection.
inline bool HasDataLink(Kind kind) {
  return kind != Kind::kCudaIpc && kind != Kind::kGrpc;
}

inline bool UsesUcx(Kind kind) {
  return kind == Kind::kShm || kind == Kind::kRdma;
}

// TLS covers only the control connection, which carries grpc.
inline bool LeavesHostUnencrypted(Kind kind) {
  return kind == Kind::kRdma || kind == Kind::kTcp;
}

inline constexpr std::string_view kWhyWithheld =
    "under TLS, pages cross hosts only by grpc, which encrypts them; on a "
    "network that you trust, name rdma or tcp in `transports` on both sides, "
    "which is several times as fast";

inline std::optional<Kind> FindKind(std::string_view name) {
  for (size_t i = 0; i < kKindNames.size(); ++i) {
    if (kKindNames[i] == name) return static_cast<Kind>(i);
  }
  return std::nullopt;
}

}  // namespace kvferry::transport

#endif  // KVFERRY_AGENT_TRANSPORT_KIND_H_
