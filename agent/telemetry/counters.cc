#include "agent/telemetry/counters.h"

namespace kvferry::telemetry {

Stats Counters::Snapshot() const {
  // In the order of Counter.
  constexpr auto kNames =
      std::to_array<const char*>({"negotiations",    "negotiation_bytes",
                                  "messages_sent",   "chunks_sent",
                                  "byte_copy_bytes", "relayout_bytes",
                                  "cast_bytes",      "zero_bytes",
                                  "staged_bytes",    "cpu_copy_bytes",
                                  "offers_released", "offers_expired",
                                  "offers_revoked",  "pulls_succeeded",
                                  "pulls_failed",    "offers",
                                  "pulls",           "peers",
                                  "plans",           "mappings",
                                  "staging_bytes"});
  static_assert(kNames.size() == static_cast<size_t>(Counter::kCount));
  Stats stats;
  for (size_t i = 0; i < kNames.size(); ++i) {
    stats[kNames[i]] = values_[i].load(std::memory_order_relaxed);
  }
  return stats;
}

}  // namespace kvferry::telemetry
