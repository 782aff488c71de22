// Checks on arguments that several calls take.
#ifndef KVFERRY_AGENT_API_CHECKS_H_
#define KVFERRY_AGENT_API_CHECKS_H_

#include <string_view>

#include "absl/time/time.h"
#include "agent/base/status.h"
#include "agent/core/offer_book.h"

namespace kvferry::api {

inline absl::Status CheckRank(int rank, int ranks) {
  if (rank >= 0 && rank < ranks && ranks <= core::kMaxRanks) {
    return absl::OkStatus();
  }
  return Invalid("rank ", rank, " of ranks ", ranks,
                 " is impossible; rank counts from 0, and ranks is at most ",
                 core::kMaxRanks);
}

inline absl::Status CheckPositive(std::string_view name, absl::Duration time) {
  if (time > absl::ZeroDuration()) return absl::OkStatus();
  return Invalid(name, " is ", absl::FormatDuration(time),
                 "; pass a positive number of seconds");
}

inline absl::Status CheckTokenCount(std::string_view name, int64_t tokens) {
  if (tokens >= 0 && tokens <= plan::kMaxTokens) return absl::OkStatus();
  return Invalid(name, " is ", tokens, ", outside 0 to ", plan::kMaxTokens);
}

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_CHECKS_H_
