// The way of a puller on the same host: it maps a source's pools, once each.
#ifndef KVFERRY_AGENT_DATA_MAPPINGS_H_
#define KVFERRY_AGENT_DATA_MAPPINGS_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "agent/data/device_queue.h"
#include "agent/data/mapper.h"
#include "agent/data/pool_reader.h"
#include "agent/telemetry/counters.h"

namespace kvferry::data {

// For one session, on the executor's thread. `ordinal` is that of the device
// that will read.
class Mappings {
 public:
  // Null where the pool has to be streamed.
  using Mapped = std::function<void(const memory::MappingPtr&)>;

  Mappings(const Clock& clock, Mapper& mapper, telemetry::Counters& counters,
           Warn warn)
      : clock_(clock),
        mapper_(mapper),
        counters_(counters),
        warn_(std::move(warn)) {}

  // An Open that asks for all that mapping needs, or why it has just failed. A
  // failure is forgotten after a moment, since it may have been a shortage.
  absl::StatusOr<v1::Open> OpenFor(uint32_t pool, int ordinal);

  // For the grant of that Open. `mapped` may run before this returns, and never
  // once this object is gone.
  void Map(uint32_t pool, int ordinal,
           std::shared_ptr<const plan::Geometry> geometry,
           const v1::Grant& grant, Mapped mapped);

  bool Has(uint32_t pool) const;
  void Forget(uint32_t pool);

 private:
  struct Entry {
    absl::StatusOr<memory::MappingPtr> mapping = nullptr;  // Null until known.
    Time settled;
    std::vector<Mapped> waiters;
    std::optional<telemetry::Held> counted;
  };

  void Settle(Entry& entry, absl::StatusOr<memory::MappingPtr> mapping);

  const Clock& clock_;
  Mapper& mapper_;
  telemetry::Counters& counters_;
  const Warn warn_;
  std::map<uint32_t, std::map<int, std::shared_ptr<Entry>>> pools_;
};

std::unique_ptr<PoolReader> ReaderOf(memory::MappingPtr mapping,
                                     DeviceQueue& queue);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_MAPPINGS_H_
