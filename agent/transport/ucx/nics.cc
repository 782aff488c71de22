#include "agent/transport/ucx/nics.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

namespace fs = std::filesystem;

struct Port {
  std::string name;
  fs::path place;  // In the tree of devices.
};

// None where the folder cannot be read.
std::vector<fs::path> Children(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end;
       next.increment(error)) {
    children.push_back(next->path());
  }
  return children;
}

std::string FirstLineOf(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Empty where the link leads nowhere.
fs::path Follow(const fs::path& link) {
  std::error_code ignored;
  return fs::canonical(link, ignored);
}

std::vector<Port> ActivePorts(const fs::path& sysfs) {
  std::vector<Port> ports;
  for (const fs::path& nic : Children(sysfs / "class/infiniband")) {
    for (const fs::path& port : Children(nic / "ports")) {
      if (FirstLineOf(port / "state") != "4: ACTIVE") continue;
      ports.push_back(
          {Cat(nic.filename().string(), ":", port.filename().string()),
           Follow(nic / "device")});
    }
  }
  return ports;
}

// The PCI bridges above both devices, and then whether they share a NUMA node.
std::pair<int, bool> Nearness(const fs::path& a, const fs::path& b) {
  const auto fork = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first;
  return {std::distance(a.begin(), fork),
          FirstLineOf(a / "numa_node") == FirstLineOf(b / "numa_node")};
}

}  // namespace

bool HasRdmaDevice() {
  return std::ranges::any_of(
      Children("/dev/infiniband"), [](const fs::path& device) {
        return device.filename().string().starts_with("uverbs");
      });
}

absl::StatusOr<std::vector<std::string>> ChooseNics(
    const std::set<std::string>& gpus, std::string_view wanted,
    const std::string& sysfs) {
  std::vector<Port> ports = ActivePorts(sysfs);
  if (ports.empty()) {
    return Unavailable("no RDMA port is active; see `rdma link`");
  }
  const auto unwanted = [list = Cat(",", wanted, ",")](const Port& port) {
    return list.find(Cat(",", port.name, ",")) == std::string::npos;
  };
  if (!std::ranges::all_of(ports, unwanted)) std::erase_if(ports, unwanted);

  std::set<std::string> chosen;
  for (const std::string& gpu : gpus.empty() ? std::set{Cat("")} : gpus) {
    const fs::path place =
        gpu.empty() ? "" : Follow(fs::path(sysfs) / "bus/pci/devices" / gpu);
    const auto nearness = [&](const Port& port) {
      return place.empty() ? std::pair(0, true) : Nearness(place, port.place);
    };
    const auto best = nearness(std::ranges::max(ports, {}, nearness));
    for (const Port& port : ports) {
      if (nearness(port) == best) chosen.insert(port.name);
    }
  }
  return std::vector(chosen.begin(), chosen.end());
}

std::string MemlockHint() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return "";
  }
  return Cat("; the memlock limit is ", limit.rlim_cur >> 10,
             " KiB, so raise `ulimit -l`");
}

}  // namespace kvferry::transport
