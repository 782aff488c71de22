#include "agent/transport/host.h"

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

#include "agent/base/status.h"

namespace kvferry::transport {
namespace {

constexpr size_t kV4 = 12;  // Where an IPv4 address starts in an Ip.

std::optional<Ip> IpOf(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  Ip ip = *Ip::Parse("0.0.0.0");
  if (address->sa_family == AF_INET) {
    std::memcpy(&ip.bytes[kV4],
                &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  } else if (address->sa_family == AF_INET6) {
    std::memcpy(ip.bytes.data(),
                &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
  } else {
    return std::nullopt;
  }
  return ip;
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

// Connecting a datagram socket only consults the routing table.
std::optional<Ip> SourceToward(const Ip& peer) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (peer.v4()) {
    auto* v4 = reinterpret_cast<sockaddr_in*>(&storage);
    *v4 = {.sin_family = AF_INET, .sin_port = htons(9)};
    std::memcpy(&v4->sin_addr, &peer.bytes[kV4], 4);
  } else {
    auto* v6 = reinterpret_cast<sockaddr_in6*>(&storage);
    *v6 = {.sin6_family = AF_INET6, .sin6_port = htons(9)};
    std::memcpy(&v6->sin6_addr, peer.bytes.data(), 16);
  }
  const int fd = socket(storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return std::nullopt;
  socklen_t length = sizeof storage;
  const bool routed = connect(fd, address, length) == 0 &&
                      getsockname(fd, address, &length) == 0;
  close(fd);
  return routed ? IpOf(address) : std::nullopt;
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

absl::StatusOr<std::string> InterfaceToward(const Ip& peer) {
  const std::optional<Ip> source = SourceToward(peer);
  for (const Interface& interface : Interfaces()) {
    if (interface.ip == source) return interface.name;
  }
  return Unavailable("no network interface has a route to ", peer.ToString());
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

}  // namespace kvferry::transport
