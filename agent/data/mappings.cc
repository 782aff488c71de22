#include "agent/data/mappings.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/granted_table.h"
#include "agent/memory/sharing.h"
#include "agent/telemetry/log.h"

namespace kvferry::data {
namespace {

constexpr std::chrono::seconds kMapAgainAfter{2};

class MappedReader final : public PoolReader {
 public:
  MappedReader(memory::MappingPtr mapping, DeviceQueue& queue)
      : mapping_(std::move(mapping)), queue_(queue) {}

  Transport transport() const override {
    return memory::MappingTransport(mapping_->location.kind);
  }

  bool Read(const core::Task& task, Done done) override {
    plan::Copies copies;
    task.Read(mapping_->regions, copies);
    return queue_.Write(task, std::move(copies),
                        [kept = mapping_, done = std::move(done)](
                            const auto& status) { done(status); });
  }

  void Stop(uint64_t order) override { queue_.Drop(order); }

 private:
  const memory::MappingPtr mapping_;
  DeviceQueue& queue_;
};

class MappedSlots final : public SlotReader {
 public:
  explicit MappedSlots(memory::MappingPtr mapping)
      : mapping_(std::move(mapping)) {}

  Transport transport() const override {
    return memory::MappingTransport(mapping_->location.kind);
  }

  void Read(size_t offset, size_t /*bytes*/, Lease lease,
            Landed landed) override {
    landed(mapping_->regions[0] + offset,
           std::make_shared<std::pair<Lease, memory::MappingPtr>>(
               std::move(lease), mapping_));
  }

 private:
  const memory::MappingPtr mapping_;
};

}  // namespace

absl::Status Mappings::RecentFailure(Key key, int ordinal) {
  auto& entries = pools_[key];
  const auto found = entries.find(ordinal);
  if (found == entries.end() || found->second->mapping.ok())
    return absl::OkStatus();
  if (clock_.Now() < found->second->settled + kMapAgainAfter)
    return found->second->mapping.status();
  entries.erase(found);
  return absl::OkStatus();
}

absl::StatusOr<v1::Open> Mappings::OpenFor(uint32_t pool, int ordinal) {
  KVFERRY_RETURN_IF_ERROR(RecentFailure(pool, ordinal));
  v1::Open open;
  open.set_in_place(true);
  open.set_describe_memory(!pools_[pool].contains(ordinal));
  return open;
}

void Mappings::Map(uint32_t pool, int ordinal, const plan::Geometry& geometry,
                   const v1::Grant& grant, Mapped mapped) {
  const auto known = pools_.find(pool);
  if (known == pools_.end()) return mapped(nullptr);
  if (!core::AllowsReadInPlace(grant)) declined_.insert(pool);
  if (Declined(pool) ||
      (!known->second.contains(ordinal) && !grant.has_memory()))
    return mapped(nullptr);
  MapOnce(
      pool, ordinal, [&] { return memory::Footprint::Of(geometry); },
      grant.memory(), std::move(mapped));
}

bool Mappings::MayMapSlots(Location::Kind kind, int ordinal) {
  return RecentFailure(KeyOf(kind), ordinal).ok();
}

void Mappings::MapSlots(Location::Kind kind, int ordinal,
                        const v1::Slots& slots, Mapped mapped) {
  const int64_t bytes = int64_t{slots.count()} * slots.slot_bytes();
  // A later grant must not claim more than was mapped.
  if (slot_bytes_.try_emplace(kind, bytes).first->second != bytes)
    return mapped(nullptr);
  MapOnce(
      KeyOf(kind), ordinal,
      [&] { return memory::Footprint{kind, {{0, bytes}}}; }, slots.memory(),
      std::move(mapped));
}

void Mappings::MapOnce(Key key, int ordinal,
                       absl::FunctionRef<memory::Footprint()> footprint,
                       const v1::Memory& memory, Mapped mapped) {
  std::shared_ptr<Entry>& known = pools_[key][ordinal];
  const bool first = known == nullptr;
  if (first) known = std::make_shared<Entry>();
  const std::shared_ptr<Entry> entry = known;
  if (!entry->mapping.ok() || *entry->mapping != nullptr)
    return mapped(entry->mapping.value_or(nullptr));
  entry->waiters.push_back(std::move(mapped));
  if (!first) return;
  memory::Footprint wanted = footprint();
  auto kept = std::make_shared<std::shared_ptr<void>>();
  if (wanted.kind != Location::Kind::kHost) entry->kept = kept;
  mapper_.Map(std::move(wanted), memory, ordinal, std::move(kept),
              [this, key, weak = std::weak_ptr(entry)](auto mapping) {
                if (const auto alive = weak.lock())
                  Settle(key, *alive, std::move(mapping));
              });
}

void Mappings::Settle(Key key, Entry& entry,
                      absl::StatusOr<memory::MappingPtr> mapping) {
  entry.mapping = std::move(mapping);
  entry.settled = clock_.Now();
  if (key < 0) {
    if (!entry.mapping.ok())
      telemetry::Log(LogLevel::kDebug, "cannot map a peer's slots: ",
                     entry.mapping.status().message());
  } else if (entry.mapping.ok()) {
    entry.counted.emplace(counters_, telemetry::Counter::kMappings);
  } else {
    warn_(Cat("streaming a pool that cannot be mapped: ",
              entry.mapping.status().message()));
  }
  for (const Mapped& mapped : std::exchange(entry.waiters, {}))
    mapped(entry.mapping.value_or(nullptr));
}

bool Mappings::Has(uint32_t pool) const {
  const auto known = pools_.find(pool);
  return known != pools_.end() &&
         std::ranges::any_of(known->second, [](const auto& entry) {
           return entry.second->counted.has_value();
         });
}

void Mappings::Forget(uint32_t pool, const std::shared_ptr<void>& unmapped) {
  declined_.erase(pool);
  const auto known = pools_.extract(pool);
  if (!known) return;
  // They go on to hear from the source that the pool has closed.
  for (const auto& [ordinal, entry] : known.mapped()) {
    if (const auto kept = entry->kept.lock()) *kept = unmapped;
    for (const Mapped& mapped : entry->waiters) mapped(nullptr);
  }
}

std::unique_ptr<PoolReader> ReaderOf(memory::MappingPtr mapping,
                                     DeviceQueue& queue) {
  return std::make_unique<MappedReader>(std::move(mapping), queue);
}

HostPages PagesOf(const memory::MappingPtr& mapping, uint64_t serial) {
  const auto run = [](auto copies, kernels::Stores stores) {
    kernels::RunOnCpu(copies, stores);
    return absl::OkStatus();
  };
  return {serial, 0, mapping->regions, run, mapping};
}

std::unique_ptr<SlotReader> SlotReaderOf(memory::MappingPtr mapping) {
  return std::make_unique<MappedSlots>(std::move(mapping));
}

}  // namespace kvferry::data
