// The way of a puller with rdma: its NIC reads a source's pool with gets.
#ifndef KVFERRY_AGENT_DATA_GETS_H_
#define KVFERRY_AGENT_DATA_GETS_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "agent/data/landing.h"
#include "agent/data/local_pool.h"
#include "agent/data/pool_reader.h"
#include "agent/transport/ucx/getter.h"

namespace kvferry::data {

std::shared_ptr<transport::NicRegistration> RegistrationFor(
    const core::Pool& pool);

// The source's half: null where the link has no gets, and while the pool is not
// registered with its NICs. Otherwise it adds the keys to the grant, if the
// Open asks for them. The caller keeps the result for as long as the puller may
// read.
std::shared_ptr<const void> GrantGets(const LocalPool& pool,
                                      Transport transport,
                                      const transport::Link& link,
                                      const v1::Open& open, v1::Grant& grant);

// The same for the slots of the pool's device, whose key goes into `described`.
std::shared_ptr<Slots> GrantSlots(const LocalPool& pool, Transport transport,
                                  const transport::Link& link,
                                  v1::Slots& described);

// The puller's half, for one session. Pulls stream until both pools are
// registered, so that none waits for that.
class Gets {
 public:
  // Null where the link has no gets, with a warning if UCX would emulate them.
  static std::unique_ptr<Gets> For(
      Executor& executor, telemetry::Counters& counters,
      std::optional<Transport> transport,
      const std::shared_ptr<transport::DataLink>& link, Warn warn);

  Gets(Executor& executor, telemetry::Counters& counters,
       std::shared_ptr<transport::Getter> getter, Warn warn)
      : counters_(counters),
        getter_(std::move(getter)),
        queue_(std::make_shared<TaskQueue>(executor)),
        warn_(std::move(warn)) {}
  Gets(const Gets&) = delete;
  ~Gets() { getter_->Close(); }

  // An Open that asks for gets, unless they have failed for either pool.
  std::optional<v1::Open> OpenFor(uint32_t pool,
                                  const LocalPool& destination) const;

  // For the grant of that Open. Null where it has to be streamed.
  std::unique_ptr<PoolReader> ReaderOf(uint32_t pool,
                                       const plan::Geometry& geometry,
                                       const LocalPool& destination,
                                       const v1::Grant& grant);

  // The same for the grant's slots.
  std::unique_ptr<SlotReader> SlotReaderOf(const LocalPool& destination,
                                           const v1::Slots& slots);

  // `stopped` is dropped once no get reads the pool any more.
  void Forget(uint32_t pool, std::shared_ptr<void> stopped);

 private:
  struct SourcePool;
  class Reader;

  struct Imported {
    std::shared_ptr<SourcePool> pool;  // Null where that failed.
    std::optional<telemetry::Held> counted;
  };

  absl::StatusOr<std::shared_ptr<SourcePool>> Import(
      const plan::Geometry& geometry, const v1::Grant& grant) const;

  telemetry::Counters& counters_;
  const std::shared_ptr<transport::Getter> getter_;
  const std::shared_ptr<TaskQueue> queue_;
  const Warn warn_;
  std::map<uint32_t, Imported> pools_;
  // By the ids of both ends' slots. Null where their key is of no use.
  std::map<std::pair<uint32_t, uint32_t>, std::shared_ptr<Landing>> landings_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_GETS_H_
