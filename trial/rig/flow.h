// Requests that go from the prefill processes' caches to a decode cache.
#ifndef KVFERRY_TRIAL_RIG_FLOW_H_
#define KVFERRY_TRIAL_RIG_FLOW_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/pools/route.h"
#include "trial/rig/link.h"

namespace kvferry::trial {

struct Workload {
  std::string source;       // Words, as for SetWords.
  std::string destination;  // Empty where the pages are only borrowed.
  // A request's length: `tokens`, or else about so many bytes of the source.
  int64_t tokens = 0;
  int64_t bytes = 0;
  int concurrency = 1;  // Requests in flight from each peer.
  // Rounds take turns among enough requests to fill this much of the pools, so
  // that a short request is not found in the CPU's cache.
  int64_t working_set = 0;
  bool lossy = true;
  bool verify = false;
};

// A workload with its words resolved and its plan known.
struct Prepared {
  PoolSpec source;
  PoolSpec destination;
  int64_t tokens = 0;
  Route route;
  // What an engine would move for one request: only the windows of sliding
  // layers, and recurrent state too.
  int64_t request_bytes = 0;
};

absl::StatusOr<Prepared> Prepare(const Workload& workload);

// What some pulls took, from the first call to the last Wait's return.
struct Round {
  double seconds = 0;
  double offer_seconds = 0;  // The slowest single call.
  double pull_seconds = 0;   // Likewise.
  double cpu_seconds = 0;    // Of all the processes.
  double loop_seconds = 0;   // Of CPU, in the busier side's loop.
  int64_t bytes = 0;         // On the wire.
  int64_t tokens = 0;
  std::string way;                // Over rdma: "gets", "staged", or "stream".
  std::vector<double> latencies;  // Of each pull.
  Report report;                  // Of the last.
};

// Pulls that are under way.
struct Flight {
  double start = 0;
  Round round;
  std::vector<Transfer> transfers;

  bool Done() const;
  absl::StatusOr<Round> Wait();
};

class Flow {
 public:
  // Fills the sources and poisons the destination. `link` must outlive this.
  static absl::StatusOr<std::unique_ptr<Flow>> Open(const Link& link,
                                                    const Workload& workload);

  const Prepared& prepared() const { return prepared_; }
  double source_register_seconds() const { return loaded_[0].register_seconds; }

  // Offers this peer's next request, and says which it is in `request`.
  absl::StatusOr<Offered> Offer(int peer, int64_t& request,
                                Readiness readiness = Readiness::kAtOnce);

  // Starts every destination rank's pull of an offered request.
  absl::Status Pull(int64_t request, const Offered& offered, Flight& flight,
                    absl::Duration timeout = absl::Minutes(5));

  // Offers the next requests of all peers, or of one, and then starts their
  // pulls.
  absl::StatusOr<Flight> Start(Readiness readiness = Readiness::kAtOnce,
                               std::optional<int> only_peer = {});

  // Start and Wait, with the CPU time.
  absl::StatusOr<Round> Run();

  // Borrows the next request from a source of one rank, with `check` compares
  // every byte in place, and gives the seconds that the call to Borrow took.
  absl::StatusOr<double> Borrow(bool check);

  // Pulls every request once, checks it, and poisons the destination again.
  absl::Status WarmUp();

  // Checks every byte: the requests pulled since WarmUp hold their values, and
  // the others are untouched.
  absl::Status Check() const { return destination_->Check(pulled_); }
  absl::Status CheckUntouched() const {
    return destination_->Check(std::vector<bool>(pulled_.size()));
  }

 private:
  Flow(const Link& link, Workload workload, Prepared prepared);

  // In all, and from slots.
  std::pair<int64_t, int64_t> UnpackedBytes() const;
  absl::Status AwaitNics();

  const Link& link_;
  Workload workload_;
  Prepared prepared_;
  int64_t requests_per_peer_ = 0;
  std::vector<Loaded> loaded_;  // By peer.
  std::vector<int64_t> turns_;  // By peer.
  std::unique_ptr<Cache> destination_;
  std::vector<bool> pulled_;  // By request.
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_FLOW_H_
