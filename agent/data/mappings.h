// The way of a puller on the same host: it maps a source's pools, once each.
#ifndef KVFERRY_AGENT_DATA_MAPPINGS_H_
#define KVFERRY_AGENT_DATA_MAPPINGS_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <set>
#include "absl/functional/function_ref.h"
#include "agent/data/device_queue.h"
#include "agent/data/joint_read.h"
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
  void Map(uint32_t pool, int ordinal, const plan::Geometry& geometry,
           const v1::Grant& grant, Mapped mapped);

  // Whether the source has said that the pool cannot be mapped.
  void Decline(uint32_t pool) { declined_.insert(pool); }
  bool Declined(uint32_t pool) const { return declined_.contains(pool); }

  // The same for a source's slots in this kind of memory.
  bool MayMapSlots(Location::Kind kind, int ordinal);
  void MapSlots(Location::Kind kind, int ordinal, const v1::Slots& slots,
                Mapped mapped);

  bool Has(uint32_t pool) const;
  // `unmapped` is dropped once a GPU's pool is, which its source waits for.
  void Forget(uint32_t pool, const std::shared_ptr<void>& unmapped);

 private:
  // A pool's number, or for slots a negative one.
  using Key = int64_t;

  struct Entry {
    absl::StatusOr<memory::MappingPtr> mapping = nullptr;  // Null until known.
    Time settled;
    std::vector<Mapped> waiters;
    std::optional<telemetry::Held> counted;
    std::weak_ptr<std::shared_ptr<void>> kept;  // By a GPU's mapping.
  };

  static Key KeyOf(Location::Kind slots) {
    return -1 - static_cast<int>(slots);
  }
  absl::Status RecentFailure(Key key, int ordinal);
  void MapOnce(Key key, int ordinal,
               absl::FunctionRef<memory::Footprint()> footprint,
               const v1::Memory& memory, Mapped mapped);
  void Settle(Key key, Entry& entry,
              absl::StatusOr<memory::MappingPtr> mapping);

  const Clock& clock_;
  Mapper& mapper_;
  telemetry::Counters& counters_;
  const Warn warn_;
  std::map<Key, std::map<int, std::shared_ptr<Entry>>> pools_;
  std::set<uint32_t> declined_;
  std::map<Location::Kind, int64_t> slot_bytes_;
};

std::unique_ptr<PoolReader> ReaderOf(memory::MappingPtr mapping,
                                     DeviceQueue& queue);

// Of host memory, for a joint read.
HostPages PagesOf(const memory::MappingPtr& mapping, uint64_t serial);

std::unique_ptr<SlotReader> SlotReaderOf(memory::MappingPtr mapping);

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_MAPPINGS_H_
