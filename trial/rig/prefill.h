// The decode side's handle on one prefill process, here or on another host.
#ifndef KVFERRY_TRIAL_RIG_PREFILL_H_
#define KVFERRY_TRIAL_RIG_PREFILL_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trial/rig/cache.h"
#include "trial/rig/channel.h"
#include "trial/rig/child.h"
#include "trial/rig/machine.h"
#include "trial/rig/sidecar.h"
#include "trial/rig/site.h"
#include "trial/rig/streams.h"

namespace kvferry::trial {

// In seconds.
struct CpuTimes {
  double all = 0;
  double prefill_loops = 0;
  double decode_loop = 0;
};

struct Loaded {
  int cache = 0;
  double register_seconds = 0;
};

// How an offer becomes ready.
enum class Readiness { kAtOnce, kByLayer, kByToken };

struct Offered {
  std::vector<std::string> tickets;  // By rank.
  double seconds = 0;                // The slowest call of Pool::Offer.
};

// Every call blocks until the process has answered.
class Prefill {
 public:
  static absl::StatusOr<std::unique_ptr<Prefill>> Start(
      const Site& site, const Path& path, const Sidecar* sidecar = nullptr);

  // Null on another host.
  const Child* child() const { return child_.get(); }

  // Builds and fills a cache, or finds the one that the same call built before.
  absl::StatusOr<Loaded> Load(const std::string& pool,
                              const CacheOptions& options);

  // Offers a request from every rank.
  absl::StatusOr<Offered> Offer(int cache, int64_t request,
                                Readiness readiness);
  // Of the latest offers: so many layers or tokens.
  absl::Status MarkReady(int64_t count);

  absl::StatusOr<CpuTimes> Cpu();

  // Its host, and the round trip to it.
  absl::StatusOr<Facts> Describe();

  // The agent's, and peak_extra_bytes.
  absl::StatusOr<Stats> GetStats();

  // Opens plain connections, and a buffer of this size to send from. Where
  // pages are encrypted, so are they.
  absl::Status OpenStreams(int64_t bytes, const Path& path);
  bool streams_encrypted(const Path& path) const {
    return tls_ && path.transport == "grpc";
  }

  // Fills `into` through `count` of them, from offset `at` of the buffer.
  absl::Status Stream(int64_t at, std::span<std::byte> into, int count);

 private:
  Prefill(std::unique_ptr<Child> child, Socket socket, std::string host);

  absl::Status Ask(const std::string& verb, Message order);
  absl::StatusOr<Message> Answer();
  absl::StatusOr<Message> Call(const std::string& verb, Message order = {});

  std::unique_ptr<Child> child_;  // First, so that it outlasts the channel.
  Channel channel_;
  std::string host_;
  std::optional<Tls> tls_;  // With a server name.
  Streams streams_;
  std::map<std::map<std::string, std::string>, Loaded> loaded_;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_PREFILL_H_
