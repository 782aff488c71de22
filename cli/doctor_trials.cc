// The trials of `kvferry doctor`: between two processes here, or to a peer.
#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "agent/base/status.h"
#include "agent/config/allow_list.h"
#include "agent/local/status.h"
#include "agent/local/try_session.h"
#include "agent/telemetry/log.h"
#include "agent/transport/grpc/control_plane.h"
#include "agent/transport/route.h"
#include "cli/doctor.h"
#include "kvferry/v1/monitor.pb.h"
#include "trial/rig/flow.h"

namespace kvferry::cli {
namespace {

using trial::MemoryKind;

constexpr char kPool[] = "smollm2-135m:vllm:bf16";
constexpr int64_t kTokens = 64;
constexpr size_t kMaxLinesQuoted = 2;

constexpr char kMoved[] = "pages moved, and every byte is right";

// Runs a trial. The finding quotes its error, and what was logged meanwhile.
Finding Attempt(const std::function<absl::Status()>& trial,
                const std::string& success) {
  std::vector<std::string> said;
  absl::Status status;
  {
    SetLogSink([&](const LogRecord& record) {
      if (telemetry::ChosenLevel()) telemetry::WriteToStderr(record);
      if (record.level == LogLevel::kDebug) return;
      if ((record.source == "UCX" || record.level == LogLevel::kWarning) &&
          said.size() < kMaxLinesQuoted) {
        said.push_back(Cat("; ", record.source, " says: ", record.message));
      }
    });
    telemetry::SetDefaultLevel(LogLevel::kInfo);
    const absl::Cleanup quiet = [] {
      telemetry::SetDefaultLevel(LogLevel::kOff);
      SetLogSink(nullptr);
    };
    status = trial();
  }
  if (status.ok()) return Finding::Works(success);
  const std::string why =
      transport::WhyNoTransport(status).value_or(std::string(status.message()));
  Finding finding{.detail = Cat(why, absl::StrJoin(said, ""))};
  if (absl::IsDeadlineExceeded(status)) {
    finding.fixes.emplace_back("on a slow or busy host, raise --timeout");
  }
  return finding;
}

absl::Status MovePages(Transport kind, MemoryKind memory, Duration timeout) {
  KVFERRY_ASSIGN_OR_RETURN(
      const auto link,
      trial::Link::Create({}, {std::string(Name(kind)), memory}));
  KVFERRY_ASSIGN_OR_RETURN(
      const auto flow,
      trial::Flow::Open(
          *link, {.source = kPool, .destination = kPool, .tokens = kTokens}));
  int64_t request = 0;
  KVFERRY_ASSIGN_OR_RETURN(const auto offered, flow->Offer(0, request));
  trial::Flight flight;
  KVFERRY_RETURN_IF_ERROR(
      flow->Pull(request, offered, flight, absl::FromChrono(timeout)));
  KVFERRY_RETURN_IF_ERROR(flight.Wait().status());
  KVFERRY_RETURN_IF_ERROR(flow->Check());
  if (memory == MemoryKind::kShared &&
      link->agent().GetStats().at("mappings") == 0) {
    return Refused("the pool was streamed");
  }
  return absl::OkStatus();
}

std::optional<Finding> Lacks(const Equipment& equipment, Transport kind) {
  if (kind == Transport::kRdma) return equipment.LacksForRdma();
  if (kind == Transport::kCudaIpc) return equipment.LacksForCuda();
  return std::nullopt;
}

Finding NeedsShm() { return Finding::Fails("it needs shm", "fix shm first"); }

Finding TryHere(const Equipment& equipment, Transport kind, Duration timeout) {
  if (auto lack = Lacks(equipment, kind)) return *std::move(lack);
  const MemoryKind memory =
      kind == Transport::kCudaIpc ? MemoryKind::kCuda : MemoryKind::kHost;
  Finding finding =
      Attempt([&] { return MovePages(kind, memory, timeout); }, kMoved);
  equipment.Advise(kind, finding);
  if (finding.failed() && finding.fixes.empty()) {
    finding.fixes.emplace_back(
        "bring the loopback interface up, let any firewall pass it, and check "
        "`ulimit -n`");
  }
  return finding;
}

Finding TryMappingHere(Duration timeout) {
  Finding finding = Attempt(
      [&] { return MovePages(Transport::kShm, MemoryKind::kShared, timeout); },
      "a pool on kvferry.allocate was read in place, and every byte is right");
  if (finding.failed()) {
    finding.fixes.emplace_back(
        "mount /proc for this PID namespace, and allow memfd_create; until "
        "then pools stream");
  }
  return finding;
}

std::string PortsOrAny(const std::string& ports) {
  return ports.empty() ? "any" : ports;
}

// This process, and an agent that has answered.
class Pair {
 public:
  Pair(const Equipment& equipment, const Remote& remote, AgentOptions options,
       v1::Host peer)
      : equipment_(equipment),
        remote_(remote),
        options_(std::move(options)),
        peer_(std::move(peer)) {}

  void Describe(Chart& chart) const {
    chart.Fact("peer", "kvferry", peer_.version());
    chart.Fact("peer", "address", peer_.address());
    chart.Fact("peer", "allows", absl::StrJoin(peer_.transports(), ", "));
    chart.Fact("peer", "data_ports", PortsOrAny(peer_.data_ports()));
    chart.Fact("peer", "ucx", peer_.ucx_version());
    chart.Fact("peer", "rdma", peer_.rdma_device() ? "a device" : "no device");
    std::vector<std::string> others;
    if (!SameNetwork()) others.emplace_back("network namespace");
    if (!SamePids()) others.emplace_back("PID namespace");
    if (!SameIpc()) others.emplace_back("IPC namespace");
    if (peer_.dev_shm() != here_.dev_shm()) others.emplace_back("/dev/shm");
    if (peer_.uid() != here_.uid()) others.emplace_back("user");
    chart.Fact("peer", "place",
               !SameHost()      ? "another host"
               : others.empty() ? "this host, and the same namespaces and user"
                                : Cat("this host, with another ",
                                      absl::StrJoin(others, ", ")));
  }

  // An address that the peer names is never dialled.
  std::optional<Finding> BadAddress() const {
    const auto named = Address::Parse(peer_.address());
    if (!named.ok() || !named->loopback() || (SameHost() && SameNetwork())) {
      return std::nullopt;
    }
    return Finding::Fails(
        Cat("its tickets name ", peer_.address(),
            ", which from here is not it"),
        "set its `advertise` to an address that pullers can reach");
  }

  std::optional<Finding> NotAllowed() const {
    const auto named = Address::Parse(peer_.address());
    if (!named.ok()) return std::nullopt;
    if (!named->loopback() && !options_.tls && !options_.insecure) {
      return Finding::Fails(
          Cat("its tickets name ", named->host,
              ", and an agent here would dial only loopback"),
          "give it `tls`, or `insecure` on a network that you trust");
    }
    if (!options_.allow_peers) return std::nullopt;
    const auto allowed = config::AllowList::Parse(*options_.allow_peers);
    if (allowed.ok() && allowed->Allows(*named)) return std::nullopt;
    return Finding::Fails(allowed.ok()
                              ? Cat("its tickets name ", named->host,
                                    ", where an agent here may not dial")
                              : Cat(allowed.status().message()),
                          "make `allow_peers` here cover it");
  }

  Finding Try(Transport kind) const {
    if (auto obstacle = Obstacle(kind)) return *std::move(obstacle);
    if (kind == Transport::kCudaIpc) {
      return Finding::Likely(
          "trying needs a ticket; both sides must see the pool's GPU");
    }
    const uint64_t incarnation = peer_.incarnation();
    if (incarnation == 0 && kind == Transport::kShm && !SameIpc() &&
        peer_.dev_shm() != here_.dev_shm()) {
      Finding apart = Finding::Fails(
          "the peer has another IPC namespace and another /dev/shm",
          "run both in one container");
      AdviseOnPair(kind, apart.fixes);
      return apart;
    }
    if (incarnation == 0) {
      return Finding::Likely(
          "a peer with neither `tls` nor `insecure` lets only its own user "
          "try");
    }
    AgentOptions options{.tls = options_.tls,
                         .data_ports = options_.data_ports};
    options.transports = {std::string(Name(kind))};
    Finding finding = Attempt(
        [&] {
          return local::TrySession(options, remote_.address, incarnation,
                                   remote_.timeout);
        },
        "a ping went through it, there and back");
    if (finding.failed()) AdviseOnPair(kind, finding.fixes);
    equipment_.Advise(kind, finding);
    return finding;
  }

  Finding Mapping() const {
    if (!SamePids()) {
      return Finding::Fails(
          "the peer is in another PID namespace, so its pools stream",
          "share one: Docker's `--pid`, or a pod's shareProcessNamespace or "
          "hostPID");
    }
    if (peer_.uid() != here_.uid()) {
      return Finding::Fails(
          Cat("the peer runs as user ", peer_.uid(), " and this as ",
              here_.uid(), ", so its pools stream"),
          "run both as one user");
    }
    return Finding::Likely(
        "trying needs a ticket; the pool must be on kvferry.allocate");
  }

 private:
  bool SameHost() const {
    return !peer_.boot_id().empty() && peer_.boot_id() == here_.boot_id();
  }
  bool SameNetwork() const {
    return peer_.network_namespace() == here_.network_namespace();
  }
  bool SamePids() const {
    return peer_.pid_namespace() == here_.pid_namespace();
  }
  bool SameIpc() const {
    return peer_.ipc_namespace() == here_.ipc_namespace();
  }

  std::optional<Finding> Obstacle(Transport kind) const {
    if ((kind == Transport::kShm || kind == Transport::kCudaIpc) &&
        !SameHost()) {
      return Finding::Fails("the peer is on another host",
                            "none: it works only within one host");
    }
    if (std::ranges::count(peer_.transports(), Name(kind)) == 0) {
      return Finding::Fails(
          "the peer does not allow it",
          options_.tls && LeavesHostUnencrypted(kind)
              ? std::string(kWhyWithheld)
              : Cat("add ", Name(kind), " to its `transports`"));
    }
    if (kind == Transport::kShm && !SameNetwork()) {
      return Finding::Fails(
          "the peer is in another network namespace",
          "share one: Docker's `--network container:NAME`, one pod, or "
          "hostNetwork");
    }
    if (auto lack = Lacks(equipment_, kind)) return lack;
    if (kind == Transport::kRdma && !peer_.rdma_device()) {
      return Finding::Fails("the peer has no RDMA device",
                            "run `kvferry doctor` there");
    }
    return std::nullopt;
  }

  void AdviseOnPair(Transport kind, std::vector<std::string>& fixes) const {
    if (kind == Transport::kShm && !SamePids()) {
      fixes.emplace_back(
          "share the PID namespace: Docker's `--pid`, or a pod's "
          "shareProcessNamespace or hostPID");
    }
    if (kind == Transport::kShm && !SameIpc()) {
      fixes.emplace_back(
          "share the IPC namespace and /dev/shm: Docker's `--ipc`, one pod, or "
          "hostIPC");
    }
    if (kind == Transport::kShm && peer_.uid() != here_.uid()) {
      fixes.emplace_back("run both as one user");
    }
    if (kind == Transport::kTcp) {
      fixes.push_back(
          Cat("a tcp link connects to a port of its own at the peer. Set "
              "`data_ports` there, and open them in the firewall or "
              "NetworkPolicy. They are now: ",
              PortsOrAny(peer_.data_ports())));
    }
    if ((kind == Transport::kShm || kind == Transport::kRdma) &&
        peer_.ucx_version() != here_.ucx_version()) {
      fixes.push_back(Cat("try one version of UCX on both sides, in place of ",
                          here_.ucx_version(), " and ", peer_.ucx_version()));
    }
    fixes.emplace_back("run `kvferry doctor` beside the peer too");
  }

  const Equipment& equipment_;
  const Remote& remote_;
  const AgentOptions options_;
  const v1::Host peer_;
  const v1::Host here_ = local::DescribeHost();
};

}  // namespace

void ExamineHere(const Equipment& equipment, const Kinds& kinds,
                 Duration timeout, Chart& chart) {
  for (const Transport kind : kinds) {
    const Finding finding = TryHere(equipment, kind, timeout);
    chart.Check(std::string(Name(kind)), finding);
    if (kind == Transport::kShm) {
      chart.Check("mapping",
                  finding.failed() ? NeedsShm() : TryMappingHere(timeout));
    }
  }
}

void ExaminePeer(const Equipment& equipment, const Remote& peer,
                 const AgentOptions& options, const Kinds& kinds,
                 Chart& chart) {
  v1::Host host;
  if (const absl::Status status = peer.Ask(transport::kGetHostMethod, host);
      !status.ok()) {
    // Such an error ends with its fix.
    const std::string message(status.message());
    const size_t fix = message.rfind("; ");
    return chart.Check(
        "control",
        Finding::Fails(message.substr(0, fix),
                       fix == std::string::npos
                           ? "check the address, and upgrade the peer"
                           : message.substr(fix + 2)));
  }
  const Pair pair(equipment, peer, options, std::move(host));
  pair.Describe(chart);
  chart.Check("control",
              Finding::Works(peer.tls ? "it answers, under mutual TLS"
                                      : "it answers, in plain text"));
  if (const auto bad = pair.BadAddress()) chart.Check("advertise", *bad);
  if (const auto bad = pair.NotAllowed()) chart.Check("allow_peers", *bad);
  for (const Transport kind : kinds) {
    const Finding finding = pair.Try(kind);
    chart.Check(std::string(Name(kind)), finding);
    if (kind == Transport::kShm) {
      chart.Check("mapping", finding.failed() ? NeedsShm() : pair.Mapping());
    }
  }
}

}  // namespace kvferry::cli
