// Runs the chosen cases, one after another.
#ifndef KVFERRY_BENCH_SUITES_RUN_H_
#define KVFERRY_BENCH_SUITES_RUN_H_

#include <ostream>
#include <vector>

#include "bench/suites/suite.h"

namespace kvferry::bench {

// The command, the time, and the machine of each side.
absl::StatusOr<Facts> DescribeSetting(const Settings& settings);

// Prints each table as it is done, and the progress on stderr. A case that
// fails does not stop the rest, and the status then tells of the first.
absl::Status RunSuites(std::vector<Suite>& suites, const Settings& settings,
                       std::ostream& tables, Results& results);

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_SUITES_RUN_H_
