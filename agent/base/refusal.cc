#include "agent/base/refusal.h"

namespace kvferry {
namespace {

constexpr char kRefusalKey[] = "kvferry/refusal";

}  // namespace

absl::Status Because(Refusal reason, absl::Status status) {
  status.SetPayload(
      kRefusalKey,
      absl::Cord(ForAbsl(kRefusalNames[static_cast<int>(reason)])));
  return status;
}

std::optional<Refusal> RefusalOf(const absl::Status& status) {
  if (const auto mark = status.GetPayload(kRefusalKey)) {
    for (size_t i = 0; i < kRefusalNames.size(); ++i) {
      if (*mark == ForAbsl(kRefusalNames[i])) return static_cast<Refusal>(i);
    }
  }
  switch (status.code()) {
    case absl::StatusCode::kUnimplemented:
      return Refusal::kVersion;
    case absl::StatusCode::kPermissionDenied:
      return Refusal::kTicket;
    case absl::StatusCode::kResourceExhausted:
      return Refusal::kLimit;
    case absl::StatusCode::kFailedPrecondition:
      return Refusal::kOther;
    default:
      return std::nullopt;
  }
}

}  // namespace kvferry
