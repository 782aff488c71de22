// The figures behind Agent::GetStats.
#ifndef KVFERRY_AGENT_TELEMETRY_COUNTERS_H_
#define KVFERRY_AGENT_TELEMETRY_COUNTERS_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "kvferry/stats.h"

namespace kvferry::telemetry {

enum class Counter {
  kNegotiations,
  kNegotiationBytes,
  kMessagesSent,
  kChunksSent,
  kByteCopyBytes,
  kRelayoutBytes,
  kCastBytes,
  kZeroBytes,
  kStagedBytes,
  kCpuCopyBytes,
  kOffersReleased,
  kOffersExpired,
  kOffersRevoked,
  kPullsSucceeded,
  kPullsFailed,
  kOffers,
  kPulls,
  kPeers,
  kPlans,
  kMappings,
  kStagingBytes,
  kCount,
};

// Thread-safe.
class Counters {
 public:
  void Add(Counter counter, int64_t amount = 1) {
    values_[static_cast<int>(counter)].fetch_add(amount,
                                                 std::memory_order_relaxed);
  }

  Stats Snapshot() const;

 private:
  std::array<std::atomic<int64_t>, static_cast<int>(Counter::kCount)> values_{};
};

// Counts something for as long as it lives.
class Held {
 public:
  Held(Counters& counters, Counter counter, int64_t amount = 1)
      : counters_(counters), counter_(counter), amount_(amount) {
    counters_.Add(counter_, amount_);
  }
  Held(const Held&) = delete;
  ~Held() { counters_.Add(counter_, -amount_); }

 private:
  Counters& counters_;
  Counter counter_;
  int64_t amount_;
};

}  // namespace kvferry::telemetry

#endif  // KVFERRY_AGENT_TELEMETRY_COUNTERS_H_
