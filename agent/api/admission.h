// Counts each pool's offers and pulls, for limits, draining and closing.
#ifndef KVFERRY_AGENT_API_ADMISSION_H_
#define KVFERRY_AGENT_API_ADMISSION_H_

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "agent/base/clock.h"
#include "agent/core/ticket.h"
#include "agent/telemetry/counters.h"
#include "kvferry/agent.h"

namespace kvferry::api {

absl::Status AgentClosed();

// Thread-safe. The callbacks run under its lock, so that what they post to the
// loop is in the order that it has seen: no offer follows its pool's closing.
class Admission {
 public:
  // A save or a load has no limit, and may start while the agent drains.
  enum Kind { kOffer, kPull, kFile };

  struct Pool {
    std::vector<std::shared_ptr<const void>> owners;  // Of its memory.
    std::function<void()> stop;  // Starts to end its offers and pulls.
  };

  // They must not call back.
  struct Observers {
    std::function<void(const absl::Status&)> refused = [](const auto&) {};
    std::function<void()> unready = [] {};
    std::function<void()> draining = [] {};  // After the last offer's start.
  };

  Admission(const Limits& limits, telemetry::Counters& counters)
      : limits_{limits.offers, limits.pulls}, counters_(counters) {}

  // Before any other call.
  void Observe(Observers observers) { observers_ = std::move(observers); }

  void SetLimits(const Limits& limits) {
    limits_[kOffer] = limits.offers;
    limits_[kPull] = limits.pulls;
  }

  uint32_t NextPoolId() {
    return last_pool_++ % ((1 << core::kPlaceShift) - 1) + 1;
  }
  absl::Status AddPool(uint32_t id, Pool pool, absl::FunctionRef<void()> added);

  // Counts one more, unless a limit, the agent's state or `start` refuses.
  absl::Status Begin(uint32_t pool, Kind kind,
                     absl::FunctionRef<absl::Status()> start);
  void End(uint32_t pool, Kind kind, absl::FunctionRef<void()> ended);

  // Blocks while the pool has work, and drops its owners.
  void ClosePool(uint32_t id);
  void CloseAll();
  bool Drain(Duration timeout);
  absl::Status CheckOpen();

  // False once it drains or closes. It takes no lock.
  bool ready() const { return ready_; }

 private:
  struct Entry {
    Pool pool;
    int64_t active = 0;
    bool closing = false;
    bool dropping = false;
  };

  void MarkUnready();
  absl::Status CheckRoom(Kind kind) const;
  void Count(Kind kind, int change);
  void Stop(Entry& entry);

  std::array<std::atomic<int64_t>, 2> limits_;
  telemetry::Counters& counters_;
  std::atomic<uint32_t> last_pool_ = 0;
  std::atomic<bool> ready_ = true;
  Observers observers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint32_t, Entry> pools_;
  std::array<int64_t, 2> active_ = {};
  bool draining_ = false;
  bool closed_ = false;
};

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_ADMISSION_H_
