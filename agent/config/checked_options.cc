#include "agent/config/checked_options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "agent/base/host.h"
#include "agent/base/status.h"

namespace kvferry::config {
namespace {

constexpr int kMaxCopyThreads = 64;
constexpr int64_t kLeastStaging = 16 << 20;
constexpr int64_t kMostStaging = int64_t{16} << 30;

absl::StatusOr<std::set<Transport>> ParseTransports(
    const std::optional<std::vector<std::string>>& names) {
  constexpr std::string_view kChoices = "shm, cuda-ipc, rdma, tcp and grpc";
  std::set<Transport> kinds;
  if (!names) {
    for (const auto name : kTransportNames) {
      kinds.insert(*FindTransport(name));
    }
    return kinds;
  }
  for (const std::string& given : *names) {
    std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
    std::replace(name.begin(), name.end(), '_', '-');
    const auto kind = FindTransport(name);
    if (!kind) {
      return Invalid("there is no transport \"", Printable(given.substr(0, 64)),
                     "\"; choose from ", kChoices);
    }
    kinds.insert(*kind);
  }
  if (kinds.empty()) {
    return Invalid("transports is empty; leave it out, or choose from ",
                   kChoices);
  }
  return kinds;
}

absl::StatusOr<Address> Advertised(const AgentOptions& options,
                                   const Address& listen) {
  const auto wildcard = [](const Address& address) {
    return address.ip() && address.ip()->wildcard();
  };
  if (!options.advertise.empty()) {
    auto address = Address::Parse(options.advertise, /*default_port=*/0);
    if (address.ok() && wildcard(*address)) {
      return Invalid("advertise is ", address->host,
                     ", which no peer can dial; name this host's own address");
    }
    // With a port of its own, it may name a proxy that forwards to loopback.
    if (address.ok() && address->port == 0 && !address->loopback() &&
        listen.loopback()) {
      return Invalid("advertise is ", address->host,
                     ", but the agent listens only on ", listen.host,
                     "; set listen or KVFERRY_LISTEN, as in 0.0.0.0:7400");
    }
    return address.ok() ? address : Annotate("advertise", address.status());
  }
  if (!wildcard(listen)) return Address{listen.host};
  KVFERRY_ASSIGN_OR_RETURN(const Ip ip, OutwardAddress(!listen.ip()->v4()));
  return Address{ip.ToString()};
}

}  // namespace

absl::StatusOr<Settings> Settings::From(const AgentOptions& options) {
  Settings settings{.tls = options.tls,
                    .insecure = options.insecure,
                    .copy_threads = options.copy_threads,
                    .limits = options.limits,
                    .staging_bytes = options.staging_bytes,
                    .gpu_sms = options.gpu_sms};
  const auto listen = AddressRange::Parse(options.listen);
  if (!listen.ok()) return Annotate("listen", listen.status());
  settings.listen = *listen;
  if (!listen->first().loopback() && !options.tls && !options.insecure) {
    return Invalid("listening on ", listen->ToString(),
                   " opens this agent to the network; pass tls=, or "
                   "insecure=True on a network that you trust");
  }
  KVFERRY_ASSIGN_OR_RETURN(settings.advertise,
                           Advertised(options, listen->first()));
  if (settings.advertise.port != 0 &&
      listen->ports.first != listen->ports.last) {
    return Invalid("advertise names port ", settings.advertise.port,
                   ", but the agent may get any of ", listen->ports.ToString(),
                   "; advertise only the host");
  }
  if (!options.http.empty()) {
    const auto http = AddressRange::Parse(options.http);
    if (!http.ok()) return Annotate("http", http.status());
    settings.http = *http;
  }
  if (!options.data_ports.empty()) {
    const auto ports = PortRange::Parse(options.data_ports);
    if (!ports.ok()) return Annotate("data_ports", ports.status());
    if (ports->first != 0) settings.data_ports = *ports;
  }
  KVFERRY_ASSIGN_OR_RETURN(settings.transports,
                           ParseTransports(options.transports));
  settings.withholds_plain_text = options.tls && !options.transports;
  if (settings.withholds_plain_text) {
    std::erase_if(settings.transports, LeavesHostUnencrypted);
  }
  settings.dial.beyond_loopback = options.tls || options.insecure;
  if (options.allow_peers) {
    KVFERRY_ASSIGN_OR_RETURN(settings.dial.allowed,
                             config::AllowList::Parse(*options.allow_peers));
  }
  if (options.copy_threads < 1 || options.copy_threads > kMaxCopyThreads) {
    return Invalid("copy_threads is ", options.copy_threads, ", outside 1 to ",
                   kMaxCopyThreads);
  }
  if (options.staging_bytes != 0 && (options.staging_bytes < kLeastStaging ||
                                     options.staging_bytes > kMostStaging)) {
    return Invalid("staging_bytes is ", options.staging_bytes,
                   "; pass 0, or from 16 MiB to 16 GiB");
  }
  if (options.gpu_sms < 0)
    return Invalid("gpu_sms is ", options.gpu_sms,
                   "; pass a number of SMs, or 0 for the default");
  const Limits& limits = options.limits;
  if (std::min({limits.offers, limits.pulls, limits.peers,
                limits.early_arrivals, limits.names}) < 1) {
    return Invalid("every limit must be 1 or more");
  }
  return settings;
}

}  // namespace kvferry::config
