#include "agent/runtime/one_sided.h"

#include <utility>
#include <vector>

#include "agent/base/status.h"
#include "agent/runtime/gets.h"
#include "agent/runtime/registration.h"
#include "agent/runtime/sharing.h"

namespace kvferry::runtime {
namespace {

// Above any address of a process, and far from overflow.
constexpr uint64_t kMaxRemoteAddress = uint64_t{1} << 60;

absl::StatusOr<const transport::Pinned*> PinnedFor(
    const core::Pool& pool,
    const std::shared_ptr<transport::UcxContext>& context) {
  return Registration::Of(pool).pins->For(context);
}

std::string WhyStreaming(const absl::Status& why) {
  return Cat("streaming over rdma instead of using gets: ", why.message());
}

}  // namespace

std::shared_ptr<transport::Pins> MakePins(const core::Pool& pool) {
  std::vector<std::span<std::byte>> spans;
  for (const plan::Extent& used : UsedExtents(*pool.geometry)) {
    std::byte* region = pool.regions[spans.size()];
    spans.emplace_back(region + used.begin, region + used.end);
  }
  return std::make_shared<transport::Pins>(
      Cat("a pool of ", plan::Quote(pool.geometry->model)), std::move(spans),
      pool.geometry->memory != Location::Kind::kHost);
}

transport::Pins::Reader GrantGets(const core::Pool& pool,
                                  const transport::UcxLink& link,
                                  const v1::Open& open, v1::Grant& grant) {
  const auto* pinned = PinnedFor(pool, link.context()).value_or(nullptr);
  if (pinned == nullptr) return nullptr;
  if (open.describe_memory()) {
    for (const transport::SpanKey& key : pinned->keys) {
      v1::RemoteKey& added = *grant.add_keys();
      added.set_address(key.address);
      added.set_packed(key.packed);
    }
  }
  return Registration::Of(pool).pins->AddReader();
}

const RemotePool* RemotePool::Of(const core::Mapping& mapping) {
  if (mapping.transport != Name(transport::Kind::kRdma)) return nullptr;
  return static_cast<const RemotePool*>(&mapping);
}

RemotePool::RemotePool(std::shared_ptr<transport::Getter> getter,
                       std::shared_ptr<const transport::Getter::Keys> keys)
    : getter_(std::move(getter)), keys_(std::move(keys)) {
  transport = Name(transport::Kind::kRdma);
}

void RemotePool::Read(const plan::Copies& copies, const core::Pool& destination,
                      std::function<bool()> wanted,
                      std::function<void(const absl::Status&)> done) const {
  ++reads_;
  getter_->Read(
      keys_, **PinnedFor(destination, getter_->context()), GetsFor(copies),
      [this, wanted = std::move(wanted)] { return !closed_ && wanted(); },
      [this, done = std::move(done)](const absl::Status& status) {
        if (--reads_ == 0 && stopped_) std::exchange(stopped_, nullptr)();
        done(closed_ ? absl::AbortedError("the offer's pool has been closed; "
                                          "ask for a new offer")
                     : status);
      });
}

void RemotePool::Close(std::function<void()> stopped) {
  closed_ = true;
  if (reads_ == 0) return stopped();
  stopped_ = std::move(stopped);
}

std::unique_ptr<OneSided> OneSided::Create(
    Context& context, std::shared_ptr<transport::UcxLink> link,
    std::function<void(const std::string&)> warn) {
  auto getter = transport::Getter::Create(*context.loop, std::move(link));
  if (!getter.ok()) {
    warn(WhyStreaming(getter.status()));
    return nullptr;
  }
  return std::make_unique<OneSided>(context, *std::move(getter),
                                    std::move(warn));
}

v1::Open OneSided::OpenFor(uint32_t pool, const plan::Plan& plan,
                           const core::Pool& destination) const {
  v1::Open open;
  const auto known = pools_.find(pool);
  if (!SuitsGets(plan) ||
      (known != pools_.end() && known->second.pool == nullptr) ||
      !PinnedFor(destination, getter_->context()).ok()) {
    return open;
  }
  open.set_one_sided(true);
  open.set_describe_memory(known == pools_.end());
  return open;
}

std::shared_ptr<const RemotePool> OneSided::Import(
    uint32_t pool, const plan::Geometry& geometry,
    const core::Pool& destination, const v1::Grant& grant) {
  if (!grant.in_place()) return nullptr;
  const auto [entry, first] = pools_.try_emplace(pool);
  Imported& imported = entry->second;
  if (first) {
    auto unpacked = Unpack(geometry, grant);
    if (unpacked.ok()) {
      imported.pool = *std::move(unpacked);
      imported.counted.emplace(context_.counters,
                               telemetry::Counter::kMappings);
    } else {
      warn_(WhyStreaming(unpacked.status()));
    }
  }
  const auto* pinned =
      PinnedFor(destination, getter_->context()).value_or(nullptr);
  if (pinned == nullptr) return nullptr;
  const absl::Status reachable = getter_->CheckDestination(*pinned);
  if (reachable.ok()) return imported.pool;
  warn_(WhyStreaming(reachable));
  return nullptr;
}

void OneSided::ForgetSource(uint32_t pool, std::function<void()> stopped) {
  const auto known = pools_.extract(pool);
  if (!known || known.mapped().pool == nullptr) return stopped();
  known.mapped().pool->Close(std::move(stopped));
}

absl::StatusOr<std::shared_ptr<RemotePool>> OneSided::Unpack(
    const plan::Geometry& geometry, const v1::Grant& grant) const {
  absl::Status misfit = Refused("its keys do not fit its geometry");
  if (grant.keys_size() != geometry.region_bytes.size()) return misfit;
  std::vector<std::byte*> regions;
  std::vector<transport::SpanKey> keys;
  uint64_t floor = 1;
  for (const plan::Extent& used : UsedExtents(geometry)) {
    const v1::RemoteKey& key = grant.keys(keys.size());
    if (key.address() < floor || key.address() > kMaxRemoteAddress) {
      return misfit;
    }
    floor = key.address() + (used.end - used.begin);
    keys.push_back({key.address(), key.packed()});
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
    regions.push_back(reinterpret_cast<std::byte*>(key.address() - used.begin));
  }
  KVFERRY_ASSIGN_OR_RETURN(auto unpacked, getter_->Import(std::move(keys)));
  auto remote = std::make_shared<RemotePool>(getter_, std::move(unpacked));
  remote->regions = std::move(regions);
  return remote;
}

}  // namespace kvferry::runtime
