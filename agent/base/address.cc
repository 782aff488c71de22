#include "agent/base/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include <sys/un.h>
#include <cstring>
#include "absl/strings/ascii.h"
#include "agent/base/status.h"

namespace kvferry {
namespace {

constexpr size_t kV4 = 12;  // Where an IPv4 address starts.

bool IsDnsName(const std::string& host) {
  const bool plain = std::all_of(host.begin(), host.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  });
  // Resolvers read "127.1" and "0x7f000001" as addresses.
  in_addr ignored;
  return plain && !host.empty() && host.size() <= 253 &&
         inet_aton(host.c_str(), &ignored) == 0;
}

// -1 for anything but a port.
int ParsePort(std::string_view text) {
  int port = -1;
  const auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), port);
  const bool whole = error == std::errc() && stop == text.data() + text.size();
  return whole && port <= 65535 ? port : -1;
}

std::string_view Trimmed(std::string_view text) {
  const auto trimmed = absl::StripAsciiWhitespace(ForAbsl(text));
  return {trimmed.data(), trimmed.size()};
}

}  // namespace

std::optional<Ip> Ip::Parse(std::string_view text) {
  const std::string terminated(text);
  if (terminated.find('\0') != std::string::npos) return std::nullopt;
  Ip ip;
  if (inet_pton(AF_INET, terminated.c_str(), &ip.bytes[kV4]) == 1) {
    ip.bytes[kV4 - 2] = ip.bytes[kV4 - 1] = 0xff;
    return ip;
  }
  if (inet_pton(AF_INET6, terminated.c_str(), ip.bytes.data()) == 1) return ip;
  return std::nullopt;
}

bool Ip::v4() const {
  constexpr std::array<uint8_t, kV4> kPrefix = {0, 0, 0, 0, 0,    0,
                                                0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kPrefix.begin(), kPrefix.end(), bytes.begin());
}

bool Ip::loopback() const {
  return v4() ? bytes[kV4] == 127 : *this == *Parse("::1");
}

bool Ip::wildcard() const {
  return std::all_of(bytes.begin() + (v4() ? kV4 : 0), bytes.end(),
                     [](uint8_t byte) { return byte == 0; });
}

std::string Ip::ToString() const {
  std::array<char, INET6_ADDRSTRLEN> text;
  return inet_ntop(v4() ? AF_INET : AF_INET6, &bytes[v4() ? kV4 : 0],
                   text.data(), text.size());
}

absl::StatusOr<Address> Address::Parse(std::string_view text,
                                       std::optional<int> default_port) {
  const auto invalid = [&](std::string_view why) {
    return Invalid("\"", Printable(text.substr(0, 300)), "\" ", why,
                   "; write it like 10.0.0.7:7400, [::1]:7400 or name:7400");
  };
  std::string_view host = text;
  Address address{.port = default_port.value_or(-1)};
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']') &&
      !Ip::Parse(text)) {
    host = text.substr(0, colon);
    address.port = ParsePort(text.substr(colon + 1));
  }
  if (host.empty() ? address.port >= 0 : ParsePort(text) >= 0) {
    return invalid("is a port with no host, where 0.0.0.0 would stand for all");
  }
  if (address.port < 0 || address.port > 65535) {
    return invalid("has no port from 0 to 65535");
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (const std::optional<Ip> ip = Ip::Parse(host)) {
    address.host = ip->ToString();
    return address;
  }
  address.host = absl::AsciiStrToLower(ForAbsl(host));
  if (!IsDnsName(address.host)) return invalid("has no valid host");
  return address;
}

Address Address::Of(const sockaddr_storage& socket) {
  const auto& v4 = reinterpret_cast<const sockaddr_in&>(socket);
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(socket);
  Ip ip = *Ip::Parse("0.0.0.0");
  if (socket.ss_family == AF_INET) {
    std::memcpy(&ip.bytes[kV4], &v4.sin_addr, sizeof v4.sin_addr);
  } else {
    std::memcpy(ip.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
  }
  return {ip.ToString(), ntohs(v4.sin_port)};
}

bool Address::loopback() const {
  return host == "localhost" || (ip() && ip()->loopback());
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? Cat(host, ":", port)
                                             : Cat("[", host, "]:", port);
}

absl::StatusOr<PortRange> PortRange::Parse(std::string_view text) {
  const size_t dash = text.find('-');
  const int first = ParsePort(Trimmed(text.substr(0, dash)));
  if (dash == std::string_view::npos && first >= 0) {
    return PortRange{first, first};
  }
  const int last = ParsePort(Trimmed(text.substr(dash + 1)));
  if (first > 0 && first <= last) return PortRange{first, last};
  return Invalid("\"", Printable(text.substr(0, 300)),
                 "\" is not a range of ports from 1 to 65535; write it like "
                 "7400-7407, with the lower port first");
}

std::string PortRange::ToString() const {
  return first == last ? Cat(first) : Cat(first, "-", last);
}

absl::StatusOr<AddressRange> AddressRange::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  const size_t dash = text.find('-', colon);
  std::optional<PortRange> ports;
  if (dash != std::string_view::npos && dash > colon + 1) {
    KVFERRY_ASSIGN_OR_RETURN(ports, PortRange::Parse(text.substr(colon + 1)));
    text = Trimmed(text.substr(0, dash));
  }
  KVFERRY_ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
  return AddressRange{address.host,
                      ports.value_or(PortRange{address.port, address.port})};
}

std::string AddressRange::ToString() const {
  return ports.first == ports.last ? first().ToString()
                                   : Cat(first().ToString(), "-", ports.last);
}

absl::Status CheckSocketPath(const std::string& path) {
  constexpr size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (path.empty() || path.find('\0') != std::string::npos) {
    return Invalid("the socket needs the path of a file, such as ",
                   "/run/kvferry/agent.sock");
  }
  if (path.size() <= kMaxPathBytes) return absl::OkStatus();
  return Invalid("the socket's path has ", path.size(),
                 " bytes; Linux takes at most ", kMaxPathBytes);
}

}  // namespace kvferry
