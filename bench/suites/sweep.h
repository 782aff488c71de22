// Turns the command's lists of values into every combination of them.
#ifndef KVFERRY_BENCH_SUITES_SWEEP_H_
#define KVFERRY_BENCH_SUITES_SWEEP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/suites/suite.h"

namespace kvferry::bench {

// As typed. An empty list stands for the default.
struct Sweep {
  using List = std::vector<std::string>;

  List model;
  // Each value is for both sides, or is "SOURCE:DESTINATION".
  List layout, tp, pp, cp, token_block, page_size, dtype;
  // Each value may be a range, "FIRST-LAST", whose steps double.
  List piece, tokens, concurrency, peers;
  List transport, memory, copy_threads;
  std::string gpu = "0";

  bool HasGeometry() const;
  bool HasPoints() const;  // Any list that only Points reads.
};

// Every one is planned here, so that a bad one fails before anything runs.
absl::StatusOr<std::vector<Point>> Points(const Sweep& sweep, int64_t size);

absl::StatusOr<std::vector<Path>> Paths(const Sweep& sweep, bool one_host);

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_SUITES_SWEEP_H_
