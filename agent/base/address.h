// Hosts and ports, as users and tickets write them.
#ifndef KVFERRY_AGENT_BASE_ADDRESS_H_
#define KVFERRY_AGENT_BASE_ADDRESS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sys/socket.h>
#include "absl/status/statusor.h"

namespace kvferry {

// IPv4 is held in its IPv6-mapped form, so that one address has one value.
struct Ip {
  static std::optional<Ip> Parse(std::string_view text);

  bool v4() const;
  bool loopback() const;
  bool wildcard() const;
  std::string ToString() const;
  bool operator==(const Ip&) const = default;

  std::array<uint8_t, 16> bytes = {};
};

struct Address {
  // Takes "host:port" and "[v6]:port", and with `default_port` a bare host.
  // A host is an IP address or a DNS name, never a URI.
  static absl::StatusOr<Address> Parse(std::string_view text,
                                       std::optional<int> default_port = {});

  // Of an IPv4 or IPv6 socket.
  static Address Of(const sockaddr_storage& socket);

  std::optional<Ip> ip() const { return Ip::Parse(host); }
  bool loopback() const;
  std::string ToString() const;

  std::string host;  // In lower case, with no brackets.
  int port = 0;
};

struct PortRange {
  // Takes "7400-7407", or one port. Only a single port may be 0.
  static absl::StatusOr<PortRange> Parse(std::string_view text);

  std::string ToString() const;

  int first = 0;
  int last = 0;
};

// Where to listen: on the first of the ports that is free.
struct AddressRange {
  // Takes what Address does, and "host:7400-7407".
  static absl::StatusOr<AddressRange> Parse(std::string_view text);

  Address first() const { return {host, ports.first}; }
  std::string ToString() const;

  std::string host;
  PortRange ports;
};

// Of a Unix socket.
absl::Status CheckSocketPath(const std::string& path);

}  // namespace kvferry

#endif  // KVFERRY_AGENT_BASE_ADDRESS_H_
