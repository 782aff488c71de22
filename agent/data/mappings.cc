#include "agent/data/mappings.h"

#include <algorithm>

#include "agent/base/status.h"
#include "agent/core/granted_table.h"
#include "agent/memory/sharing.h"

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

}  // namespace

absl::StatusOr<v1::Open> Mappings::OpenFor(uint32_t pool, int ordinal) {
  auto& entries = pools_[pool];
  if (const auto found = entries.find(ordinal);
      found != entries.end() && !found->second->mapping.ok()) {
    if (clock_.Now() < found->second->settled + kMapAgainAfter)
      return found->second->mapping.status();
    entries.erase(found);
  }
  v1::Open open;
  open.set_in_place(true);
  open.set_describe_memory(!entries.contains(ordinal));
  return open;
}

void Mappings::Map(uint32_t pool, int ordinal,
                   std::shared_ptr<const plan::Geometry> geometry,
                   const v1::Grant& grant, Mapped mapped) {
  const auto known = pools_.find(pool);
  if (!core::AllowsReadInPlace(grant) || known == pools_.end() ||
      (!known->second.contains(ordinal) && !grant.has_memory())) {
    return mapped(nullptr);
  }
  std::shared_ptr<Entry>& slot = known->second[ordinal];
  const bool first = slot == nullptr;
  if (first) slot = std::make_shared<Entry>();
  const std::shared_ptr<Entry> entry = slot;
  if (!entry->mapping.ok() || *entry->mapping != nullptr)
    return mapped(entry->mapping.value_or(nullptr));
  entry->waiters.push_back(std::move(mapped));
  if (!first) return;
  mapper_.Map(std::move(geometry), grant.memory(), ordinal,
              [this, weak = std::weak_ptr(entry)](auto mapping) {
                if (const auto wanted = weak.lock())
                  Settle(*wanted, std::move(mapping));
              });
}

void Mappings::Settle(Entry& entry,
                      absl::StatusOr<memory::MappingPtr> mapping) {
  entry.mapping = std::move(mapping);
  entry.settled = clock_.Now();
  if (entry.mapping.ok()) {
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

void Mappings::Forget(uint32_t pool) {
  const auto known = pools_.extract(pool);
  if (!known) return;
  // They go on to hear from the source that the pool has closed.
  for (const auto& [ordinal, entry] : known.mapped()) {
    for (const Mapped& mapped : entry->waiters) mapped(nullptr);
  }
}

std::unique_ptr<PoolReader> ReaderOf(memory::MappingPtr mapping,
                                     DeviceQueue& queue) {
  return std::make_unique<MappedReader>(std::move(mapping), queue);
}

}  // namespace kvferry::data
