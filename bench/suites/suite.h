// A suite is a named list of cases, whose results make one table.
#ifndef KVFERRY_BENCH_SUITES_SUITE_H_
#define KVFERRY_BENCH_SUITES_SUITE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/report/results.h"
#include "trial/rig/flow.h"
#include "trial/rig/site.h"

namespace kvferry::bench {

using enum Unit;

// One case of the transfer suite.
struct Point {
  // Such as {"concurrency", "4 at once"}.
  struct Label {
    std::string axis;
    std::string words;
  };

  // The labels' words, but for those of one axis.
  std::string Name(const std::string& without = "") const;

  std::vector<Label> labels;
  std::string
      common;  // The words that all points share, and their labels omit.
  Workload workload;
  int peers = 1;
  int64_t piece = 0;  // Where the case was chosen by its piece size.
};

struct Settings {
  Site site;
  std::vector<Path> paths;
  std::vector<Point> points;
  int64_t size = 0;      // Of a usual transfer. The other sizes follow from it.
  bool targets = false;  // Whether to show kvferry's own.
  int64_t rounds = 0;    // 0 leaves it to each case.
  std::chrono::seconds duration{};  // The least, of a transfer case.

  int64_t Rounds(int64_t usual) const { return rounds > 0 ? rounds : usual; }
};

// One row, which has its case and path already. A case adds its figures there,
// or else to rows from Another, which then take its place.
using Rows = std::vector<Row>;

struct Case {
  using Run = std::function<absl::Status(const Path& path, Rows& rows)>;

  std::string name;
  Path path;
  Run run;
};

struct Suite {
  // Adds a case for each path, after the others of that path.
  void Add(const std::vector<Path>& paths, const std::string& name,
           const Case::Run& run);

  Table table;  // With no rows yet.
  std::vector<Case> cases;
  bool one_host = false;  // It cannot run with --connect.
};

// All suites. Their cases refer to `settings`.
std::vector<Suite> Suites(const Settings& settings);

Suite TransferSuite(const Settings& settings);
Suite ConvertSuite(const Settings& settings);
Suite PagesSuite(const Settings& settings);
Suite DigestsSuite(const Settings& settings);
Suite ScaleSuite(const Settings& settings);
Suite SubmitSuite(const Settings& settings);
Suite LatencySuite(const Settings& settings);
Suite OverlapSuite(const Settings& settings);
Suite BorrowSuite(const Settings& settings);
Suite OutcomesSuite(const Settings& settings);
Suite ControlSuite(const Settings& settings);
Suite SidecarSuite(const Settings& settings);

// Runs a case, and appends its rows to the table.
absl::Status RunCase(const Case& one, bool targets, Table& table);

// "shm mapped", "shm", "tcp" and so on.
using trial::Name;
std::string Name(const Path& path);

// Adds a row with the same path as the first, and gives it.
Row& Another(Rows& rows, const std::string& name);

// Words for a pool as large as one of eight ranks of Llama-3.1-8B, with
// separate keys and values: a piece is 256 bytes times the page size.
std::string OneRank(int64_t page_size);

// A request of one page of 16 tokens, seldom in the CPU's cache.
Workload OnePage(const Settings& settings, int layers);

// The same pool on both sides, for requests of about `bytes`.
Workload Relocation(const std::string& pool, int64_t bytes,
                    int64_t working_set = 0);

}  // namespace kvferry::bench

#endif  // KVFERRY_BENCH_SUITES_SUITE_H_
