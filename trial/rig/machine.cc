#include "trial/rig/machine.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "agent/base/status.h"
#include "agent/base/words.h"
#include "agent/transport/ucx/build.h"
#include "agent/transport/ucx/nics.h"

namespace kvferry::trial {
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

std::set<std::filesystem::path> Entries(const char* folder) {
  std::error_code absent;
  return {std::filesystem::directory_iterator(folder, absent), {}};
}

std::string Listed(std::vector<std::string> items) {
  constexpr size_t kShown = 16;
  if (items.size() > kShown) {
    items[kShown] = Cat("and ", items.size() - kShown, " more");
    items.resize(kShown + 1);
  }
  return items.empty() ? "none" : absl::StrJoin(items, ", ");
}

std::string Interfaces() {
  std::vector<std::string> up;
  for (const auto& nic : Entries("/sys/class/net")) {
    if (FirstLine(nic / "operstate") != "up") continue;
    int64_t megabits = 0;
    std::ifstream(nic / "speed") >> megabits;
    up.push_back(Cat(nic.filename().string(), " (",
                     megabits > 0 ? Cat(megabits / 1e3, " Gbit/s, ") : "",
                     "MTU ", FirstLine(nic / "mtu"), ")"));
  }
  return Listed(up);
}

std::vector<std::string> RdmaPorts(const char* wanted) {
  return transport::ChooseNics("", {}, wanted == nullptr ? "" : wanted)
      .value_or(std::vector<std::string>());
}

std::string RdmaRates() {
  std::vector<std::string> ports = RdmaPorts(std::getenv("UCX_NET_DEVICES"));
  for (std::string& port : ports) {
    const std::string folder = absl::StrReplaceAll(port, {{":", "/ports/"}});
    port += " at " + FirstLine(Cat("/sys/class/infiniband/", folder, "/rate"));
  }
  return Listed(ports);
}

std::string Gpus() {
  std::vector<std::string> models;
  for (const auto& gpu : Entries("/proc/driver/nvidia/gpus")) {
    const std::string line = FirstLine(gpu / "information", "Model:");
    models.emplace_back(
        absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return Listed(models);
}

}  // namespace

Facts DescribeMachine() {
  utsname system{};
  uname(&system);
  const std::string load = FirstLine("/proc/loadavg");
  return {
      {"processor", Processor()},
      {"load", load.substr(0, load.find(' '))},
      {"system", Cat(system.sysname, " ", system.release, " ", system.machine)},
      {"huge_pages", Cat(HugePages("enabled"), " for ordinary memory, ",
                         HugePages("shmem_enabled"), " for shared memory")},
      {"ucx", transport::UcxVersion()},
      {"interfaces", Interfaces()},
      {"rdma", RdmaRates()},
      {"gpus", Gpus()}};
}

absl::Status UseNics(const std::vector<std::string>& ports) {
  if (ports.empty()) return absl::OkStatus();
  const std::vector<std::string> active = RdmaPorts(nullptr);
  for (const std::string& port : ports) {
    if (std::ranges::count(RdmaPorts(port.c_str()), port) == 0) {
      return UnknownName("RDMA port", port, active,
                         "the active ones are: " + Listed(active));
    }
  }
  setenv("UCX_NET_DEVICES", absl::StrJoin(ports, ",").c_str(), 1);
  return absl::OkStatus();
}

}  // namespace kvferry::trial
