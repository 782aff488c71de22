#include "trial/rig/cache.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "agent/base/status.h"
#include "trial/pools/arrange.h"
#include "trial/rig/buffer.h"
#include "trial/rig/gpu.h"

namespace kvferry::trial {

Cache::Cache(const PoolSpec& spec, const PoolSpec& origin,
             const CacheOptions& options)
    : options_(options),
      pattern_(origin, spec),
      pages_per_request_(spec.PagesFor(options.tokens)) {}

Cache::~Cache() {
  for (const Pool& pool : pools_) pool.Close();
}

absl::StatusOr<std::unique_ptr<Cache>> Cache::Create(
    const Agent& agent, const PoolSpec& spec, const PoolSpec& origin,
    const CacheOptions& options) {
  std::unique_ptr<Cache> cache(new Cache(spec, origin, options));
  const int64_t pages = std::max(spec.pages.value_or(0),
                                 options.requests * cache->pages_per_request_);
  for (int rank = 0; rank < spec.ranks(); ++rank) {
    KVFERRY_ASSIGN_OR_RETURN(
        const Arrangement arrangement,
        Arrangement::Create(spec, rank, pages, spec.PageSize(options.tokens)));
    KVFERRY_RETURN_IF_ERROR(CheckRoom(static_cast<double>(arrangement.bytes()) *
                                          (rank == 0 ? spec.ranks() : 1) +
                                      8.0 * pages));
    KVFERRY_ASSIGN_OR_RETURN(
        const Memory memory,
        AllocateBuffer(options.memory, arrangement.bytes()));
    PoolOptions description = {
        .model = spec.model,
        .parts = arrangement.At(memory.bytes.data(), memory.owner),
        .rank = rank,
        .ranks = spec.ranks()};
    cache->memory_.push_back(memory);
    cache->parts_.push_back(description.parts);
    if (options.memory == MemoryKind::kCuda) {
      KVFERRY_ASSIGN_OR_RETURN(const Memory gpu,
                               AllocateOnGpu(options.gpu, arrangement.bytes()));
      description.parts = arrangement.At(gpu.bytes.data(), gpu.owner,
                                         {Location::Kind::kCuda, options.gpu});
      cache->gpu_memory_.push_back(gpu);
    }
    const double start = Now();
    KVFERRY_ASSIGN_OR_RETURN(Pool pool, agent.Register(description));
    cache->register_seconds_ += Now() - start;
    cache->pools_.push_back(std::move(pool));
  }
  cache->tables_.resize(pages);
  std::iota(cache->tables_.begin(), cache->tables_.end(), 0);
  std::shuffle(cache->tables_.begin(), cache->tables_.end(),
               std::mt19937_64(options.seed));
  return cache;
}

bool Cache::Holds(int64_t request) const {
  return request >= options_.first_request &&
         request < options_.first_request + options_.requests;
}

Request Cache::Find(int64_t request) const {
  const int64_t first = (request - options_.first_request) * pages_per_request_;
  return {request, options_.tokens,
          std::span(tables_).subspan(first, pages_per_request_)};
}

void Cache::Fill() {
  for (const std::vector<Part>& parts : parts_) {
    for (int64_t i = 0; i < options_.requests; ++i) {
      pattern_.Fill(parts, Find(options_.first_request + i));
    }
  }
  mirrored_.Update(Mirror(/*to_gpu=*/true));
}

absl::Status Cache::Mirror(bool to_gpu) const {
  for (size_t rank = 0; rank < gpu_memory_.size(); ++rank) {
    const std::span<std::byte> host = memory_[rank].bytes;
    std::byte* gpu = gpu_memory_[rank].bytes.data();
    KVFERRY_RETURN_IF_ERROR(to_gpu
                                ? CopyWithGpu(gpu, host.data(), host.size())
                                : CopyWithGpu(host.data(), gpu, host.size()));
  }
  return absl::OkStatus();
}

void Cache::Poison() {
  for (const Memory& memory : memory_) trial::Poison(memory.bytes);
  mirrored_.Update(Mirror(/*to_gpu=*/true));
}

absl::Status Cache::Check(const std::vector<bool>& filled) const {
  KVFERRY_RETURN_IF_ERROR(mirrored_);
  KVFERRY_RETURN_IF_ERROR(Mirror(/*to_gpu=*/false));
  for (size_t rank = 0; rank < parts_.size(); ++rank) {
    for (int64_t i = 0; i < options_.requests; ++i) {
      const Request request = Find(options_.first_request + i);
      KVFERRY_RETURN_IF_ERROR(
          Annotate(Cat("rank ", rank, ", request ", request.id),
                   filled[i] ? pattern_.Check(parts_[rank], request)
                             : pattern_.CheckPoisoned(parts_[rank], request)));
    }
  }
  return absl::OkStatus();
}

}  // namespace kvferry::trial
