// Why work was refused. The reason travels inside the status, so that nothing
// has to read its message, which quotes users' text.
#ifndef KVFERRY_AGENT_BASE_REFUSAL_H_
#define KVFERRY_AGENT_BASE_REFUSAL_H_

#include <array>
#include <optional>
#include <string_view>

#include "agent/base/status.h"

namespace kvferry {

enum class Refusal {
  kModel,
  kTag,
  kParts,
  kShape,
  kType,
  kLossy,
  kCoverage,
  kTokens,
  kTransport,
  kVersion,
  kTicket,
  kAllowPeers,
  kLimit,
  kDraining,
  kOther,
};

inline constexpr auto kRefusalNames = std::to_array<std::string_view>(
    {"model", "tag", "parts", "shape", "type", "lossy", "coverage", "tokens",
     "transport", "version", "ticket", "allow_peers", "limit", "draining",
     "other"});
static_assert(kRefusalNames.size() == static_cast<size_t>(Refusal::kOther) + 1);

// The same status, marked with its reason.
absl::Status Because(Refusal reason, absl::Status status);

template <typename... Pieces>
absl::Status RefusedFor(Refusal reason, const Pieces&... pieces) {
  return Because(reason, Refused(pieces...));
}

// The mark, or else what the code implies, as for an error from a peer. Nothing
// for a success, or for a failure that is no refusal.
std::optional<Refusal> RefusalOf(const absl::Status& status);

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_REFUSAL_H_
