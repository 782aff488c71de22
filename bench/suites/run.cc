#include "bench/suites/run.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "agent/base/status.h"

namespace kvferry::bench {
namespace {

// UCX logs to stdout, which is for the results alone.
absl::Status RunWithStdoutOnStderr(const Case& one, bool targets,
                                   Table& table) {
  const int results = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  absl::Status status = RunCase(one, targets, table);
  std::fflush(stdout);
  dup2(results, STDOUT_FILENO);
  close(results);
  return status;
}

std::string CommandLine() {
  std::string line;
  std::ifstream file("/proc/self/cmdline");
  std::getline(file, line);
  line.replace(0, line.find('\0'), "kvferry");
  std::ranges::replace(line, '\0', ' ');
  absl::StripTrailingAsciiWhitespace(&line);
  return Printable(line);
}

std::string Bar(size_t done, size_t total) {
  constexpr size_t kWidth = 20;
  const size_t filled = kWidth * done / total;
  return Cat("|", std::string(filled, '#'), std::string(kWidth - filled, ' '),
             "| ");
}

}  // namespace

absl::StatusOr<Facts> DescribeSetting(const Settings& settings) {
  Facts facts = {{"command", CommandLine()},
                 {"version", std::string(Version())},
                 {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(),
                                           absl::UTCTimeZone())}};
  std::ranges::copy(DescribeMachine(), std::back_inserter(facts));
  if (settings.site.address) {
    KVFERRY_ASSIGN_OR_RETURN(const auto prefill,
                             Prefill::Start(settings.site, {"grpc"}));
    KVFERRY_ASSIGN_OR_RETURN(const Facts theirs, prefill->Describe());
    std::ranges::copy(theirs, std::back_inserter(facts));
  }
  return facts;
}

absl::Status RunSuites(std::vector<Suite>& suites, const Settings& settings,
                       std::ostream& tables, Results& results) {
  size_t total = 0;
  for (const Suite& suite : suites) total += suite.cases.size();
  const bool terminal = isatty(STDERR_FILENO) != 0;
  size_t done = 0;
  for (Suite& suite : suites) {
    for (const Case& one : suite.cases) {
      const std::string line =
          Cat("[", done + 1, "/", total, "] ", suite.table.suite, ": ",
              Name(one.path), ", ", one.name);
      // A line that wrapped could not be erased.
      std::cerr << (terminal ? Cat(Bar(done, total), line).substr(0, 79)
                             : line + "\n");
      const absl::Status status =
          RunWithStdoutOnStderr(one, settings.targets, suite.table);
      ++done;
      if (terminal) std::cerr << "\r\033[K";
      if (status.ok()) continue;
      results.failures.push_back({suite.table.suite, Name(one.path), one.name,
                                  Printable(Cat(status.message()))});
      std::cerr << "Failed: " << results.failures.back().ToString() << "\n";
    }
    if (!suite.table.rows.empty()) {
      tables << "\n" << ToText(suite.table) << std::flush;
      results.tables.push_back(std::move(suite.table));
    }
  }
  if (results.failures.empty()) return absl::OkStatus();
  return Unavailable(results.failures.size(), " of ", total,
                     " cases failed, first ", results.failures[0].ToString());
}

}  // namespace kvferry::bench
