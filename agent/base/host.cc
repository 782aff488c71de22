#include "agent/base/host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/str_split.h"
#include "agent/base/status.h"

namespace kvferry {
namespace {

std::optional<Ip> IpOf(const sockaddr* address) {
  if (address == nullptr ||
      (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return std::nullopt;
  }
  return Address::Of(*reinterpret_cast<const sockaddr_storage*>(address)).ip();
}

struct Interface {
  std::string name;
  Ip ip;
};

std::vector<Interface> Interfaces() {
  std::vector<Interface> found;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Ip> ip = IpOf(entry->ifa_addr);
    if (ip && (entry->ifa_flags & IFF_UP) != 0) {
      found.push_back({entry->ifa_name, *ip});
    }
  }
  freeifaddrs(list);
  return found;
}

// /proc/net/tcp writes an address as 32-bit words, in hexadecimal.
Address FromProc(const std::string& text) {
  Ip ip = *Ip::Parse("0.0.0.0");
  const size_t words = std::min<size_t>(text.find(':') / 8, 4);
  for (size_t i = 0; i < words; ++i) {
    const uint32_t word = std::stoul(text.substr(8 * i, 8), nullptr, 16);
    std::memcpy(&ip.bytes[4 * (4 - words + i)], &word, sizeof word);
  }
  return {ip.ToString(),
          std::stoi(text.substr(text.find(':') + 1), nullptr, 16)};
}

std::string DefaultRouteInterface() {
  std::ifstream routes("/proc/net/route");
  std::string name;
  std::string destination;
  while (routes >> name >> destination) {
    if (destination == "00000000") return name;
    routes.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return "";
}

}  // namespace

Host Host::This() {
  Host host;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> host.boot_id;
  struct stat status;
  if (stat("/proc/thread-self/ns/net", &status) == 0) {
    host.network_namespace = status.st_ino;
  }
  return host;
}

std::optional<uid_t> OwnerOfConnection(const Address& from, int to_port) {
  constexpr std::string_view kEstablished = "01";
  for (const char* table :
       {"/proc/thread-self/net/tcp6", "/proc/thread-self/net/tcp"}) {
    std::ifstream rows(table);
    std::string row;
    std::getline(rows, row);  // The headings.
    while (std::getline(rows, row)) {
      const std::vector<std::string> cells =
          absl::StrSplit(row, ' ', absl::SkipEmpty());
      if (cells.size() > 7 && cells[3] == kEstablished &&
          FromProc(cells[2]).port == to_port &&
          FromProc(cells[1]).ToString() == from.ToString()) {
        return std::stoul(cells[7]);
      }
    }
  }
  return std::nullopt;
}

absl::StatusOr<Ip> OutwardAddress(bool allow_v6) {
  std::vector<Interface> usable = Interfaces();
  std::erase_if(usable, [&](const Interface& interface) {
    const Ip& ip = interface.ip;
    const bool link_local = ip.bytes[0] == 0xfe && (ip.bytes[1] & 0xc0) == 0x80;
    return ip.loopback() || link_local || (!ip.v4() && !allow_v6);
  });
  std::set<std::string> names;
  for (const Interface& interface : usable) names.insert(interface.name);
  const std::string chosen =
      names.size() == 1 ? *names.begin() : DefaultRouteInterface();
  for (const Interface& interface : usable) {
    if (interface.name == chosen) return interface.ip;
  }
  return Invalid("the agent listens on a wildcard address, and this host has ",
                 names.size(), " outward interfaces and no default route; set ",
                 "advertise= to the address that pullers should use");
}

}  // namespace kvferry
