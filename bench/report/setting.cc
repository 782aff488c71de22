#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "agent/base/status.h"
#include "bench/report/results.h"
#include "kvferry/agent.h"

namespace kvferry::bench {
namespace {

std::string FirstLine(const std::string& path, const char* start = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(start)) return line;
  }
  return "";
}

std::string Processor() {
  const std::string line = FirstLine("/proc/cpuinfo", "model name");
  cpu_set_t usable{};
  sched_getaffinity(0, sizeof usable, &usable);
  return Cat(CPU_COUNT(&usable), " cores of ",
             line.empty() ? "an unnamed CPU" : line.substr(line.find(':') + 2));
}

// The choice that is in force, which the kernel shows in brackets.
std::string HugePages(const char* file) {
  const std::string line =
      FirstLine(Cat("/sys/kernel/mm/transparent_hugepage/", file));
  const size_t open = line.find('[') + 1;
  return open == 0 ? "never" : line.substr(open, line.find(']') - open);
}

std::string CommandLine() {
  std::string line = FirstLine("/proc/self/cmdline");
  line.replace(0, line.find('\0'), "kvferry");
  std::ranges::replace(line, '\0', ' ');
  absl::StripTrailingAsciiWhitespace(&line);
  return Printable(line);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> DescribeSetting() {
  utsname system{};
  uname(&system);
  return {
      {"command", CommandLine()},
      {"version", std::string(Version())},
      {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(),
                                absl::UTCTimeZone())},
      {"processor", Processor()},
      {"system", Cat(system.sysname, " ", system.release, " ", system.machine)},
      {"huge_pages", Cat(HugePages("enabled"), " for ordinary memory, ",
                         HugePages("shmem_enabled"), " for shared memory")}};
}

}  // namespace kvferry::bench
