#include "agent/transport/ucx/nics.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include <unistd.h>
#include "absl/strings/match.h"
#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

namespace fs = std::filesystem;

struct Port {
  std::string name;
  fs::path place;  // In the tree of devices.
  double rate = 0;
  std::string link_layer;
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

std::vector<Port> UsablePorts(const fs::path& root) {
  std::vector<Port> ports;
  for (const fs::path& verbs : Children(root / "sys/class/infiniband_verbs")) {
    if (access((root / "dev/infiniband" / verbs.filename()).c_str(),
               R_OK | W_OK) != 0)
      continue;
    const fs::path nic =
        root / "sys/class/infiniband" / FirstLineOf(verbs / "ibdev");
    for (const fs::path& port : Children(nic / "ports")) {
      if (FirstLineOf(port / "state") != "4: ACTIVE") continue;
      ports.push_back(
          {Cat(nic.filename().string(), ":", port.filename().string()),
           Follow(nic / "device"), 0, FirstLineOf(port / "link_layer")});
      std::ifstream(port / "rate") >>
          ports.back().rate;  // "400 Gb/sec (4X NDR)"
    }
  }
  std::ranges::sort(ports, {}, &Port::name);
  return ports;
}

// The list may have names without their ports.
bool Lists(std::string_view list, const Port& port) {
  const std::string all = Cat(",", list, ",");
  return absl::StrContains(all, Cat(",", port.name, ",")) ||
         absl::StrContains(
             all, Cat(",", port.name.substr(0, port.name.find(':')), ","));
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

absl::StatusOr<std::vector<std::string>> ChooseNics(const std::string& gpu,
                                                    const NicChoice& choice,
                                                    std::string_view wanted,
                                                    const std::string& root) {
  std::vector<Port> ports = UsablePorts(root);
  const bool excludes = wanted.starts_with('^');
  const auto unwanted = [&](const Port& port) {
    return Lists(wanted.substr(excludes), port) == excludes;
  };
  if (excludes || !std::ranges::all_of(ports, unwanted))
    std::erase_if(ports, unwanted);
  if (ports.empty())
    return Unavailable(
        "no RDMA port is active, open to this process and allowed by "
        "UCX_NET_DEVICES; see `rdma link`");

  const fs::path place =
      gpu.empty() ? "" : Follow(fs::path(root) / "sys/bus/pci/devices" / gpu);
  const auto merit = [&](const Port& port) {
    return std::tuple(
        place.empty() ? std::pair(0, true) : Nearness(place, port.place),
        port.rate, port.link_layer == "InfiniBand");
  };
  const auto best = merit(std::ranges::max(ports, {}, merit));
  const auto names = [&](const auto& keep) {
    std::vector<std::string> kept;
    for (const Port& port : ports) {
      if (keep(port)) kept.push_back(port.name);
    }
    return kept;
  };
  std::vector<std::string> nearest =
      names([&](const Port& port) { return merit(port) == best; });
  if (choice.turn == NicChoice::kNearest) return nearest;
  // On a fabric whose rails are apart, a NIC reaches only those of its own
  // name.
  const bool puller_stays =
      choice.turn == NicChoice::kSameRails && choice.rails.empty();
  if (puller_stays && nearest.size() < ports.size()) return nearest;
  std::vector<std::string> others = names([&](const Port& port) {
    return choice.turn == NicChoice::kOthers ? merit(port) != best
                                             : Lists(choice.rails, port);
  });
  if (others.empty() || others == nearest)
    return Unavailable("there are no other NICs to try");
  return others;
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
