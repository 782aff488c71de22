// What Offer and Transfer handles share with the loop. Thread-safe.
#ifndef KVFERRY_AGENT_RUNTIME_HANDLES_H_
#define KVFERRY_AGENT_RUNTIME_HANDLES_H_

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/core/ticket.h"
#include "agent/plan/geometry.h"
#include "agent/runtime/fork.h"
#include "agent/runtime/latch.h"
#include "kvferry/offer.h"
#include "kvferry/transfer.h"

namespace kvferry::runtime {

class Copier;
class Engine;

using Handle = std::variant<Offer, Transfer>;

// What Agent::Finished has yet to return.
class Completions {
 public:
  void Add(uint64_t id, Handle handle);
  void Remove(uint64_t id);
  std::vector<Handle> Take();

 private:
  using Entry = std::pair<uint64_t, Handle>;

  std::mutex mutex_;
  std::list<Entry> entries_;
  absl::flat_hash_map<uint64_t, std::list<Entry>::iterator> by_id_;
  bool warned_ = false;
};

uint64_t NextHandleId();

// Work that reaches one final state.
template <typename Result>
class Work {
 public:
  Work(std::weak_ptr<Engine> engine, std::weak_ptr<Completions> completions)
      : engine_(std::move(engine)), completions_(std::move(completions)) {}

  uint64_t id() const { return id_; }
  const Birthplace& birthplace() const { return birthplace_; }

  // Null once the agent is gone, or in the child of a fork.
  std::shared_ptr<Engine> engine() const {
    return birthplace_.forked() ? nullptr : engine_.lock();
  }

  void Finish(Result result, Handle handle) {
    {
      const std::lock_guard lock(mutex_);
      result_ = std::move(result);
      if (const auto list = completions_.lock()) {
        list->Add(id_, std::move(handle));
      }
    }
    changed_.notify_all();
  }

  bool Done() {
    if (birthplace_.forked()) return true;
    const std::lock_guard lock(mutex_);
    return result_.has_value();
  }

  std::optional<Result> WaitFor(Duration timeout) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, timeout,
                           [&] { return result_.has_value(); })) {
      return std::nullopt;
    }
    if (const auto list = completions_.lock()) list->Remove(id_);
    return result_;
  }

 protected:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Result> result_;

 private:
  const uint64_t id_ = NextHandleId();
  const Birthplace birthplace_;
  const std::weak_ptr<Engine> engine_;
  const std::weak_ptr<Completions> completions_;
};

// Its id is the offer's serial.
class OfferState : public Work<OfferEnd> {
 public:
  using Work::Work;

  // Set before it is shared.
  std::string ticket;
  core::Key key = {};
  int layers = 0;
  Copier* copier = nullptr;  // Valid while the engine is.
};

class TransferState : public Work<absl::StatusOr<Report>> {
 public:
  using Work::Work;

  void SetLayers(int layers);
  // False if WaitLayer has already told somebody of a layer.
  bool RetractLayers();
  absl::StatusOr<bool> WaitLayer(int layer, Duration timeout);

  std::shared_ptr<const plan::Geometry> geometry;  // Set before it is shared.

 private:
  int layers_ = 0;
  int layer_waiters_ = 0;
  bool layer_reported_ = false;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_HANDLES_H_
