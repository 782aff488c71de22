// The entry point: one agent per engine process.
//
//   auto agent = kvferry::Agent::Create({});
//   auto pool = agent->Register({.model = "llama@abc", .parts = parts});
//   auto offer = pool->Offer({.pages = table, .tokens = 40});     // Prefill.
//   auto report = pool->Pull(tickets, {.pages = table})->Wait();  // Decode.
#ifndef KVFERRY_AGENT_H_
#define KVFERRY_AGENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kvferry/borrow.h"
#include "kvferry/memory.h"
#include "kvferry/pool.h"
#include "kvferry/stats.h"

namespace kvferry {
namespace api {
class Backend;
}

// Mutual TLS. The first three are paths of PEM files, read again when they
// change.
struct Tls {
  std::string cert;
  std::string key;
  std::string ca;
  // The name to verify in a source's certificate, in place of the ticket's
  // host.
  std::string server_name;

  bool operator==(const Tls&) const = default;
};

// Past a limit, work is refused at once with kResourceExhausted.
struct Limits {
  int64_t offers = 1 << 18;          // Live at once.
  int64_t pulls = 1 << 16;           // In flight at once.
  int64_t peers = 1024;              // Connections, in each direction.
  int64_t early_arrivals = 1 << 16;  // Names asked for before their offer.
  int64_t names = 1 << 22;  // Offers' names that are live, or ended in 120 s.

  bool operator==(const Limits&) const = default;
};

struct AgentOptions {
  // host:port, or with a range such as "0.0.0.0:7400-7407" the first port that
  // is free. Any but a loopback address needs `tls` or `insecure`.
  std::string listen = "127.0.0.1:0";
  // The host, or host:port, that tickets name. The default is `listen`.
  std::string advertise;
  std::optional<Tls> tls;
  // Listen and dial beyond loopback without TLS.
  bool insecure = false;
  // Those allowed, of "shm", "cuda-ipc", "rdma", "tcp" and "grpc". The default
  // is all, but with `tls` it leaves out rdma and tcp, which do not encrypt.
  std::optional<std::vector<std::string>> transports;
  // Where tickets may point: addresses, ranges such as "10.0.0.0/8", and names
  // such as "*.prefill.svc". The default is anywhere.
  std::optional<std::vector<std::string>> allow_peers;
  int copy_threads = 2;  // For large copies of host memory.
  Limits limits;
  // Where to serve /metrics, /healthz and /readyz, written like `listen`. The
  // default is nowhere. It is plain HTTP, and tells no secret.
  std::string http;
  // The ports on which a source accepts tcp links, such as "7500-7999". Each
  // link needs one while it connects. The default is any.
  std::string data_ports;
  // The socket of a `kvferry serve`, which then does this agent's work. It goes
  // with no other option but the next. docs/sidecar.md says what differs.
  std::string sidecar;
  // The sidecar gets the pools' memory, so it must run as this process's user,
  // as root, or as the user with this name or number.
  std::string sidecar_user;
  // For each GPU: the slots through which pages go where they cannot be read in
  // place. One peer gets half. Host pools take at most 32 MiB, and 0 has none.
  int64_t staging_bytes = 256 << 20;
  // The most SMs that copies occupy. The default is 8 where a NIC or PCIe
  // bounds the rate, and a quarter of the GPU for cuda-ipc.
  int gpu_sms = 0;

  bool operator==(const AgentOptions&) const = default;
};

// Copies share one agent. It closes with Close, or when the last copy and its
// pools are gone. Thread-safe. In the child of a fork every call fails, or
// does nothing.
class Agent {
 public:
  static absl::StatusOr<Agent> Create(const AgentOptions& options);

  // The agent that an operator has set up: attached to KVFERRY_SIDECAR, or else
  // embedded, with the settings of KVFERRY_CONFIG and the KVFERRY_* variables.
  static absl::StatusOr<Agent> FromEnvironment();

  explicit Agent(std::shared_ptr<api::Backend> state);

  // The host:port in this agent's tickets.
  const std::string& address() const;

  // The host:port that it is bound to.
  const std::string& listen_address() const;

  // The host:port that serves HTTP. Empty without the option `http`.
  const std::string& http_address() const;

  // Checks the description, and touches no page.
  absl::StatusOr<Pool> Register(const PoolOptions& options) const;

  // Starts each offer's lease again. Does not block.
  absl::Status Renew(std::span<const std::string> tickets) const;

  // Ends the offers for all ranks. Does not block.
  absl::Status Release(std::span<const std::string> tickets) const;

  // Fails unless the settings let this agent dial host:port. It is for a
  // caller's own connections to an address that a request named.
  absl::Status CheckPeer(std::string_view address) const;

  // The issuer of the pool that the agent at host:port has published under this
  // label. Blocks. kNotFound says that there is none yet.
  absl::StatusOr<std::string> Lookup(std::string_view address,
                                     std::string_view label,
                                     absl::Duration timeout = absl::Seconds(5),
                                     const Interrupted& interrupted = {}) const;

  // What has ended since the last call, without what a Wait has returned.
  // If nothing has, it waits up to `timeout` for the first.
  std::vector<std::variant<Offer, Transfer>> Finished(
      absl::Duration timeout = absl::ZeroDuration()) const;

  // A descriptor that polls as readable while Finished has something to return.
  // It is the agent's: do not read or close it.
  absl::StatusOr<int> FinishedDescriptor() const;

  // Maps the source's pool, which must be on this host and built on Allocate.
  // Blocks.
  absl::StatusOr<Borrowed> Borrow(std::string_view ticket,
                                  const BorrowOptions& options) const;

  // Refuses new offers and pulls from now on, and blocks until those under way
  // have ended (true) or `timeout` has passed (false). May be called again.
  bool Drain(absl::Duration timeout) const;

  // Fails in the child of a fork.
  absl::Status CheckProcess() const;

  Stats GetStats() const;

  // What /metrics serves, in Prometheus's text format.
  std::string Metrics() const;

  // Closes every pool, gives queued releases a moment to arrive, and stops.
  void Close() const;

 private:
  std::shared_ptr<api::Backend> state_;
};

// The library's version, such as "0.1.0".
std::string_view Version();

}  // namespace kvferry

#endif  // KVFERRY_AGENT_H_
