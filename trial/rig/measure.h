// Timed rounds and their statistics.
#ifndef KVFERRY_TRIAL_RIG_MEASURE_H_
#define KVFERRY_TRIAL_RIG_MEASURE_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/rig/ceiling.h"
#include "trial/rig/flow.h"

namespace kvferry::trial {

// By nearest rank, so it is always one of the samples.
double Percentile(std::vector<double> samples, double percent);

inline double Median(std::vector<double> samples) {
  return Percentile(std::move(samples), 50);
}

// The timed rounds of one flow.
struct Series {
  std::vector<Round> rounds;

  const Round& last() const { return rounds.back(); }
  std::vector<double> Each(double Round::* figure) const;
  std::vector<double> Latencies() const;
  double Seconds() const { return Median(Each(&Round::seconds)); }
  double GigabytesPerSecond() const { return last().bytes / Seconds() / 1e9; }
  double TokensPerSecond() const { return last().tokens / Seconds(); }
  double CpuSecondsPerGb() const;
};

struct Measured {
  std::vector<Series> series;                        // By flow.
  std::vector<std::vector<double>> ceiling_seconds;  // By ceiling.
};

inline constexpr int64_t kMostRounds = 1000000;  // Each one's figures are kept.

// Warms the flows up, then runs them and the ceiling, if any, in turns, so that
// a change in the machine's load meets all alike. Goes on past `rounds` until
// `duration` is over, up to kMostRounds. Checks every byte at the end.
absl::StatusOr<Measured> Interleave(const std::vector<Flow*>& flows,
                                    int64_t rounds,
                                    std::span<Ceiling> ceilings = {},
                                    std::chrono::seconds duration = {});

// A link with its flows.
struct Stage {
  static absl::StatusOr<Stage> Create(const Site& site, const Path& path,
                                      const std::vector<Workload>& workloads,
                                      int peers = 1);

  std::vector<Flow*> All() const;

  std::unique_ptr<Link> link;
  std::vector<std::unique_ptr<Flow>> flows;
};

// How much each total grew.
Stats operator-(Stats after, const Stats& before);

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_MEASURE_H_
