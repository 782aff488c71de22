#include "agent/data/gets.h"

#include <utility>
#include <vector>

#include "agent/base/status.h"
#include "agent/core/granted_table.h"
#include "agent/data/split_into_gets.h"
#include "agent/memory/sharing.h"

namespace kvferry::data {
namespace {

std::string WhyStreaming(const absl::Status& why) {
  return Cat("gets cannot be used over rdma: ", why.message());
}

}  // namespace

struct Gets::SourcePool {
  std::shared_ptr<const transport::Getter::Keys> keys;
  std::vector<std::byte*> addresses;  // Of its regions, at the source.
  bool closed = false;
  std::shared_ptr<void> stopped;  // It goes with the last reader.
};

class Gets::Reader final : public PoolReader {
 public:
  Reader(const Gets& gets, std::shared_ptr<SourcePool> from,
         const transport::Registered& to)
      : getter_(gets.getter_),
        queue_(gets.queue_),
        from_(std::move(from)),
        to_(to) {}

  Transport transport() const override { return Transport::kRdma; }

  // The pull keeps this reader until its tasks have ended.
  bool Read(const core::Task& task, Done done) override {
    queue_->Add(
        task.urgency,
        [this, task](Done ended) { Start(task, std::move(ended)); },
        std::move(done));
    return false;
  }

  void Stop(uint64_t order) override {
    stopped_ = true;
    queue_->Drop(order);
  }

 private:
  void Start(const core::Task& task, Done done) {
    getter_->Read(
        from_->keys, to_, GetsFor(RemoteCopies(task, from_->addresses)),
        [this] { return !from_->closed && !stopped_; },
        [from = from_, done = std::move(done)](const absl::Status& status) {
          done(
              from->closed
                  ? absl::AbortedError(
                        "the offer's pool has been closed; ask for a new offer")
              : status.ok() ? status
                            : Unavailable(status.message()));
        });
  }

  const std::shared_ptr<transport::Getter> getter_;
  const std::shared_ptr<TaskQueue> queue_;
  const std::shared_ptr<SourcePool> from_;
  const transport::Registered& to_;
  bool stopped_ = false;
};

std::shared_ptr<transport::NicRegistration> RegistrationFor(
    const core::Pool& pool) {
  std::vector<std::span<std::byte>> spans;
  const auto footprint = memory::Footprint::Of(*pool.geometry);
  for (const plan::Extent& used : footprint.used) {
    std::byte* region = pool.regions[spans.size()];
    spans.emplace_back(region + used.begin, region + used.end);
  }
  return RegistrationFor(Cat("a pool of ", Quoted(pool.geometry->model),
                             " will be staged over rdma instead of using gets"),
                         std::move(spans), pool.location);
}

std::shared_ptr<Slots> GrantSlots(const LocalPool& pool, Transport transport,
                                  const transport::Link& link,
                                  v1::Slots& described) {
  if (transport != Transport::kRdma) return nullptr;
  const auto& rdma = dynamic_cast<const transport::UcxLink&>(link);
  auto slots = pool.staging->ForNics(rdma.context(), rdma.local_domains());
  if (slots == nullptr) return nullptr;
  const transport::SpanKey& key = (*slots->nics().For(rdma.context()))->keys[0];
  described.mutable_key()->set_address(key.address);
  described.mutable_key()->set_packed(key.packed);
  return slots;
}

std::shared_ptr<const void> GrantGets(const LocalPool& pool,
                                      Transport transport,
                                      const transport::Link& link,
                                      const v1::Open& open, v1::Grant& grant) {
  if (transport != Transport::kRdma) return nullptr;
  const auto& rdma = dynamic_cast<const transport::UcxLink&>(link);
  const auto* registered = pool.nics->For(rdma.context()).value_or(nullptr);
  if (registered == nullptr ||
      !RegisteredWith(rdma.local_domains(), registered->keys))
    return nullptr;
  if (open.describe_memory()) {
    for (const transport::SpanKey& key : registered->keys) {
      v1::RemoteKey& added = *grant.add_keys();
      added.set_address(key.address);
      added.set_packed(key.packed);
    }
  }
  return pool.nics->AddReader();
}

std::unique_ptr<Gets> Gets::For(
    Executor& executor, telemetry::Counters& counters,
    std::optional<Transport> transport,
    const std::shared_ptr<transport::DataLink>& link, Warn warn) {
  if (transport != Transport::kRdma) return nullptr;
  auto getter = transport::Getter::Create(
      executor, std::dynamic_pointer_cast<transport::UcxLink>(link));
  if (getter.ok())
    return std::make_unique<Gets>(executor, counters, *std::move(getter),
                                  std::move(warn));
  warn(WhyStreaming(getter.status()));
  return nullptr;
}

std::optional<v1::Open> Gets::OpenFor(uint32_t pool,
                                      const LocalPool& destination) const {
  const auto known = pools_.find(pool);
  if ((known != pools_.end() && known->second.pool == nullptr) ||
      !destination.nics->For(getter_->context()).ok()) {
    return std::nullopt;
  }
  v1::Open open;
  open.set_one_sided(true);
  open.set_describe_memory(known == pools_.end());
  return open;
}

std::unique_ptr<PoolReader> Gets::ReaderOf(uint32_t pool,
                                           const plan::Geometry& geometry,
                                           const LocalPool& destination,
                                           const v1::Grant& grant) {
  if (!core::AllowsReadInPlace(grant)) return nullptr;
  const auto [entry, first] = pools_.try_emplace(pool);
  Imported& imported = entry->second;
  if (first) {
    auto source = Import(geometry, grant);
    if (source.ok()) {
      imported.pool = *std::move(source);
      imported.counted.emplace(counters_, telemetry::Counter::kMappings);
    } else {
      warn_(WhyStreaming(source.status()));
    }
  }
  const auto* to = destination.nics->For(getter_->context()).value_or(nullptr);
  if (to == nullptr || imported.pool == nullptr) return nullptr;
  const absl::Status reachable = getter_->CheckDestination(*to);
  if (reachable.ok())
    return std::make_unique<Reader>(*this, imported.pool, *to);
  warn_(WhyStreaming(reachable));
  return nullptr;
}

std::unique_ptr<SlotReader> Gets::SlotReaderOf(const LocalPool& destination,
                                               const v1::Slots& slots) {
  const auto own = destination.staging->ForNics(getter_->context(),
                                                getter_->local_domains());
  if (own == nullptr || own->slot_bytes() < slots.slot_bytes()) return nullptr;
  const auto [entry, first] = landings_.try_emplace({slots.id(), own->id()});
  if (first) {
    auto keys =
        getter_->Import({{slots.key().address(), slots.key().packed()}});
    if (keys.ok()) {
      entry->second = std::make_shared<Landing>(getter_, *std::move(keys),
                                                slots.key().address(), own);
    } else {
      warn_(WhyStreaming(keys.status()));
    }
  }
  return entry->second != nullptr ? entry->second->NewReader() : nullptr;
}

void Gets::Forget(uint32_t pool, std::shared_ptr<void> stopped) {
  const auto known = pools_.extract(pool);
  if (!known || known.mapped().pool == nullptr) return;
  known.mapped().pool->closed = true;
  known.mapped().pool->stopped = std::move(stopped);
}

absl::StatusOr<std::shared_ptr<Gets::SourcePool>> Gets::Import(
    const plan::Geometry& geometry, const v1::Grant& grant) const {
  absl::Status misfit = Refused("its keys do not fit its geometry");
  if (grant.keys_size() != geometry.region_bytes.size()) return misfit;
  auto source = std::make_shared<SourcePool>();
  std::vector<transport::SpanKey> keys;
  const auto footprint = memory::Footprint::Of(geometry);
  for (const plan::Extent& used : footprint.used) {
    const v1::RemoteKey& key = grant.keys(keys.size());
    if (key.address() > kMaxRemoteAddress) return misfit;
    keys.push_back({key.address(), key.packed()});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
    source->addresses.push_back(
        reinterpret_cast<std::byte*>(key.address() - used.begin));
  }
  KVFERRY_ASSIGN_OR_RETURN(source->keys, getter_->Import(keys));
  return source;
}

}  // namespace kvferry::data
