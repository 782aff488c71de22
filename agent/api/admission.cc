#include "agent/api/admission.h"

#include "agent/base/refusal.h"

namespace kvferry::api {
namespace {

constexpr std::array kGauges = {telemetry::Counter::kOffers,
                                telemetry::Counter::kPulls};
constexpr std::array kNames = {"offers", "pulls"};

}  // namespace

absl::Status AgentClosed() { return Refused("the agent is closed"); }

absl::Status Admission::AddPool(uint32_t id, Pool pool,
                                absl::FunctionRef<void()> added) {
  const std::lock_guard lock(mutex_);
  if (closed_) return AgentClosed();
  pools_[id].pool = std::move(pool);
  added();
  return absl::OkStatus();
}

absl::Status Admission::Begin(uint32_t pool, Kind kind,
                              absl::FunctionRef<absl::Status()> start) {
  const std::lock_guard lock(mutex_);
  if (closed_) return AgentClosed();
  const auto found = pools_.find(pool);
  if (found == pools_.end() || found->second.closing) {
    return Refused("the pool is closed");
  }
  if (absl::Status room = CheckRoom(kind); !room.ok()) {
    observers_.refused(room);
    return room;
  }
  KVFERRY_RETURN_IF_ERROR(start());
  ++found->second.active;
  Count(kind, 1);
  return absl::OkStatus();
}

absl::Status Admission::CheckRoom(Kind kind) const {
  if (kind != kFile && draining_) {
    return Because(
        Refusal::kDraining,
        Unavailable("the agent is draining, and takes no new ", kNames[kind]));
  }
  if (kind != kFile && active_[kind] >= limits_[kind]) {
    return Exhausted("the limit of ", limits_[kind].load(), " ", kNames[kind],
                     " at once is reached; wait for some to end, or raise "
                     "limits.",
                     kNames[kind]);
  }
  return absl::OkStatus();
}

void Admission::End(uint32_t pool, Kind kind, absl::FunctionRef<void()> ended) {
  const std::lock_guard lock(mutex_);
  Count(kind, -1);
  ended();
  --pools_.at(pool).active;
  changed_.notify_all();
}

void Admission::Count(Kind kind, int change) {
  if (kind == kFile) return;
  active_[kind] += change;
  counters_.Add(kGauges[kind], change);
}

void Admission::Stop(Entry& entry) {
  if (!std::exchange(entry.closing, true)) entry.pool.stop();
}

void Admission::ClosePool(uint32_t id) {
  std::unique_lock lock(mutex_);
  if (!pools_.contains(id)) return;
  Stop(pools_.at(id));
  changed_.wait(lock, [&] {
    return !pools_.contains(id) ||
           (pools_.at(id).active == 0 && !pools_.at(id).dropping);
  });
  if (!pools_.contains(id)) return;
  // An owner's destructor is the caller's code, so it runs outside the lock.
  pools_.at(id).dropping = true;
  Pool pool = std::move(pools_.at(id).pool);
  lock.unlock();
  pool = {};
  lock.lock();
  pools_.erase(id);
  changed_.notify_all();
}

void Admission::MarkUnready() {
  if (ready_.exchange(false)) observers_.unready();
}

void Admission::CloseAll() {
  MarkUnready();
  std::vector<uint32_t> ids;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (auto& [id, entry] : pools_) {
      Stop(entry);
      ids.push_back(id);
    }
  }
  for (const uint32_t id : ids) ClosePool(id);
}

bool Admission::Drain(Duration timeout) {
  MarkUnready();
  std::unique_lock lock(mutex_);
  if (!std::exchange(draining_, true)) observers_.draining();
  return changed_.wait_for(
      lock, timeout, [&] { return active_[kOffer] + active_[kPull] == 0; });
}

absl::Status Admission::CheckOpen() {
  const std::lock_guard lock(mutex_);
  return closed_ ? AgentClosed() : absl::OkStatus();
}

}  // namespace kvferry::api
