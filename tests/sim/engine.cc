#include "tests/sim/engine.h"

#include "agent/base/status.h"

namespace kvferry::sim {
namespace {

constexpr size_t kSlotBytes = 128;
constexpr size_t kPinnedSlotBytes = 2048;  // With room for heads.

test::TestPool PoolFor(Fabric& fabric, const EngineSpec& spec) {
  test::PoolShape shape = spec.shape;
  shape.pages =
      1 + spec.requests * ((spec.tokens + shape.slots - 1) / shape.slots);
  shape.shared_as = ++fabric.engines;
  test::TestPool pool(shape,
                      {{spec.host, 7400},
                       /*incarnation=*/static_cast<uint64_t>(fabric.engines),
                       /*pool=*/1});
  fabric.shared[shape.shared_as] = pool.pool()->regions;
  return pool;
}

// They are slow to set up, and no check reads them.
telemetry::Metrics& SharedMetrics() {
  static telemetry::Metrics metrics(kTransportNames, "simulated");
  return metrics;
}

}  // namespace

Engine::Engine(Fabric& fabric, const EngineSpec& spec)
    : schedule_(fabric.schedule),
      spec_(spec),
      pool_(PoolFor(fabric, spec)),
      thread_(schedule_, [this] { CheckInvariants(); }),
      device_(std::make_shared<Device>(schedule_, spec.on_host)),
      node_(
          fabric, thread_, spec.host,
          {[this](auto channel) {
             if (state_) state_->offers.Accept(std::move(channel));
           },
           [this](auto chunk) { CheckChunk(chunk); }, [this] { ClosePool(); }}),
      queue_(thread_, counters_, device_,
             {.slice = 64 << schedule_.Below(4),
              .small = schedule_.OneIn(2) ? 0 : 512,
              .staging = size_t{1024} << schedule_.Below(3),
              .slot = kPinnedSlotBytes,
              .piece = 64,
              .streamed = 64 * schedule_.Below(3)}),
      staging_(thread_, counters_, 0, spec.on_host,
               fabric.one_host ? kSlotBytes : kPinnedSlotBytes,
               [&fabric, name = -pool_.shape().shared_as,
                bytes = spec.slots * (fabric.one_host
                                          ? kSlotBytes
                                          : kPinnedSlotBytes)](auto home) {
                 const std::shared_ptr<std::byte> memory =
                     test::AllocateExactly(bytes);
                 if (home == data::Staging::kOwn)
                   fabric.shared[name] = {memory.get()};
                 memory::Buffer buffer{
                     {memory.get(), bytes}, {}, v1::Memory(), memory};
                 buffer.shared->add_regions()->set_offset(name);
                 return buffer;
               }),
      environment_{settings_,      pool_.pool()->issuer.origin.incarnation,
                   thread_,        node_,
                   node_,          counters_,
                   SharedMetrics()},
      state_(std::in_place, environment_, names_) {
  schedule_.Check(queue_.Reserve().ok(), "there is staging");
  node_.has_lanes = spec.slots > 0 && !fabric.one_host;
  for (const auto home : {data::Staging::kOwn, data::Staging::kPinned}) {
    if (spec.slots > 0) staging_.Reserve(home);
  }
  state_->offers.AddPool(local_pool());
  for (int page = 0; page < pool_.shape().pages; ++page) {
    free_.push_back(page);
    std::swap(free_.back(), free_[schedule_.Below(page + 1)]);
  }
}

void Engine::ClosePool() {
  if (std::exchange(closed_, true)) return;
  thread_.Post([this] { state_->ClosePool(pool_.pool()->id()); });
}

void Engine::Kill() {
  node_.Unplug(/*sign=*/!schedule_.OneIn(3));
  ClosePool();
}

std::vector<int32_t> Engine::TakePages(int first_token, int tokens) {
  const int slots = pool_.shape().slots;
  std::vector<int32_t> table(pool_.shape().Held(first_token) / slots, -1);
  while (table.size() * slots < pool_.shape().Held(tokens)) {
    test::Require(!free_.empty(), "the pool has room for the schedule");
    table.push_back(free_.back());
    free_.pop_back();
    schedule_.Check(pool_.IsJunk(table.back()), "a free page is not written");
  }
  return table;
}

void Engine::Reuse(const std::vector<int32_t>& table) {
  for (const int32_t page : table) {
    if (page < 0) continue;
    pool_.Junk(page);
    free_.push_back(page);
  }
}

void Engine::CheckInvariants() const {
  if (!state_) return;
  const auto check = [&](const char* broken) {
    if (broken != nullptr) schedule_.Check(false, broken);
    return true;
  };
  check(state_->offers.state().BrokenInvariant());
  if (const auto slots = staging_.Find(data::Staging::kOwn))
    check(slots->BrokenInvariant());
  state_->pulls.ForEach(
      [&](const core::Pull& pull) { return check(pull.BrokenInvariant()); });
  state_->peers.ForEach([&](const auto&, const session::Peer& peer) {
    check(peer.BrokenInvariant());
  });
}

void Engine::CheckChunk(std::span<const std::byte> chunk) const {
  constexpr auto kJunkByte = static_cast<std::byte>(test::kJunk >> 24);
  for (size_t i = core::kChunkHeaderBytes; i + 1 < chunk.size(); i += 2) {
    if (chunk[i] == kJunkByte && chunk[i + 1] == kJunkByte) {
      return schedule_.Check(false,
                             "only a live offer's ready layers are sent");
    }
  }
}

void Engine::CheckNoPlanIsLeft() {
  schedule_.Check(unfinished_ == 0, "every offer and pull is final");
  const auto slots = staging_.Find(data::Staging::kOwn);
  schedule_.Check(slots == nullptr || slots->MayTake({.held = spec_.slots - 1}),
                  "every slot comes back");
  const Stats stats = counters_.Snapshot();
  schedule_.Check(state_->offers.state().plans() == 0 && stats.at("plans") == 0,
                  "no plan outlives either of its pools");
}

void Engine::Stop() {
  if (counters_.Snapshot().at("staged_bytes") > 0) schedule_.Count("staged");
  schedule_.Check(counters_.Snapshot().at("mappings") == 0,
                  "no mapping outlives its pool");
  thread_.Post([this] { state_.reset(); });
}

void Engine::CheckNothingIsLeft() {
  schedule_.Check(counters_.Snapshot().at("peers") == 0, "every session ends");
  schedule_.Check(pool_.pool().use_count() == 1, "nothing holds the pool");
  for (int page = 0; page < pool_.shape().pages; ++page) {
    schedule_.Check(pool_.IsJunk(page),
                    "no page is written but a pull's, before it is final");
  }
}

}  // namespace kvferry::sim
