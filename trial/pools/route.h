// What negotiation would decide between two engines, for all their ranks.
#ifndef KVFERRY_TRIAL_POOLS_ROUTE_H_
#define KVFERRY_TRIAL_POOLS_ROUTE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/pools/spec.h"

namespace kvferry::trial {

// What one destination rank takes from one source rank.
struct Read {
  int destination_rank = 0;
  int source_rank = 0;
  // Both ends included. The heads are those of the first part that is read.
  int64_t first_layer = 0, last_layer = 0;
  int64_t first_head = 0, last_head = 0;
  std::string outcome;
  int64_t piece_bytes = 0;
  int64_t wire_bytes = 0;
};

// How pages would move where this transport joins the two sides.
struct WayOver {
  std::string transport;
  std::string way;
  std::string reason;  // Why not a better one, where the transport has one.
};

struct Route {
  std::string outcome;  // The costliest of the reads, or "refusal".
  std::string reason;
  bool lossy = false;
  int64_t piece_bytes = 0;  // The shortest.
  int64_t wire_bytes = 0;   // Of all reads.
  std::vector<Read> reads;
  std::vector<WayOver> ways;  // Of the read with the shortest pieces.

  bool refused() const { return outcome == "refusal"; }
};

// Runs the library's planner, with no memory and no network. A refusal is an
// outcome; an error means that a pool could not be registered at all.
absl::StatusOr<Route> PlanPull(const PoolSpec& source,
                               const PoolSpec& destination, int64_t tokens,
                               bool allow_loss);

// The same for a consumer of this model that asks to borrow.
absl::StatusOr<Route> PlanBorrow(const PoolSpec& source,
                                 const std::string& model, int64_t tokens);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_POOLS_ROUTE_H_
