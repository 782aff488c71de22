// A made-up engine's KV cache: a registered pool for each rank, and shuffled
// block tables for some requests of equal length.
#ifndef KVFERRY_TRIAL_RIG_CACHE_H_
#define KVFERRY_TRIAL_RIG_CACHE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kvferry/agent.h"
#include "trial/pools/pattern.h"
#include "trial/pools/spec.h"

namespace kvferry::trial {

struct CacheOptions {
  MemoryKind memory = MemoryKind::kHost;
  int gpu = 0;
  int64_t tokens = 0;  // Of each request.
  int64_t first_request = 0;
  int64_t requests = 1;
  uint64_t seed = 0;  // For the tables.
};

class Cache {
 public:
  // `origin` is the pool that the values come from. No page is touched.
  static absl::StatusOr<std::unique_ptr<Cache>> Create(
      const Agent& agent, const PoolSpec& spec, const PoolSpec& origin,
      const CacheOptions& options);

  Cache(const Cache&) = delete;
  ~Cache();

  const std::vector<Pool>& pools() const { return pools_; }  // By rank.
  double register_seconds() const { return register_seconds_; }

  bool Holds(int64_t request) const;
  Request Find(int64_t request) const;

  // Writes every request's values.
  void Fill();

  // Sets every byte to kPoison.
  void Poison();

  // Checks every request: its values if `filled` says so, or else its poison.
  absl::Status Check(const std::vector<bool>& filled) const;

 private:
  Cache(const PoolSpec& spec, const PoolSpec& origin,
        const CacheOptions& options);

  // A pool on the GPU is filled and checked through a copy on the host.
  absl::Status Mirror(bool to_gpu) const;

  CacheOptions options_;
  Pattern pattern_;
  int64_t pages_per_request_;
  std::vector<int64_t> tables_;  // One after another.
  std::vector<Memory> memory_;
  std::vector<Memory> gpu_memory_;
  absl::Status mirrored_;
  std::vector<std::vector<Part>> parts_;
  std::vector<Pool> pools_;
  double register_seconds_ = 0;
};

}  // namespace kvferry::trial

#endif  // KVFERRY_TRIAL_RIG_CACHE_H_
