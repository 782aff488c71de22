// What Offer and Transfer handles share with the loop. Thread-safe.
#ifndef KVFERRY_AGENT_API_HANDLES_H_
#define KVFERRY_AGENT_API_HANDLES_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <atomic>
#include "absl/container/flat_hash_map.h"
#include "agent/api/fork_guard.h"
#include "agent/api/promise.h"
#include "agent/base/file.h"
#include "agent/base/latch.h"
#include "agent/core/ticket.h"
#include "agent/plan/geometry.h"
#include "kvferry/offer.h"
#include "kvferry/pool.h"
#include "kvferry/transfer.h"

namespace kvferry::api {

using Handle = std::variant<Offer, Transfer>;

// What Agent::Finished has yet to return.
class Completions {
 public:
  // Refuses new work for a program that polls, and has fallen far behind.
  absl::Status CheckRoom();

  void Add(uint64_t id, Handle handle);
  void Remove(uint64_t id);
  // Waits up to `timeout` for there to be any.
  std::vector<Handle> Take(Duration timeout);
  // An eventfd that is readable exactly while there are any.
  absl::StatusOr<int> Descriptor();

 private:
  void Signal();

  using Entry = std::pair<uint64_t, Handle>;

  std::mutex mutex_;
  std::list<Entry> entries_;
  absl::flat_hash_map<uint64_t, std::list<Entry>::iterator> by_id_;
  bool polled_ = false;
  std::condition_variable added_;
  File descriptor_;
  bool signalled_ = false;
};

uint64_t NextHandleId();

// What a call waits for if it names no stream: on a GPU, CUDA's default one.
inline Stream DefaultStream(const plan::Geometry& geometry) {
  return geometry.memory == Location::Kind::kCuda ? Stream(0) : Stream();
}

// What handles ask of their pool's backend. No call blocks, and one about work
// that has ended does nothing.
class Controls {
 public:
  using Done = std::function<void(const absl::Status&)>;

  virtual ~Controls() = default;

  // Calls `done` once the work now queued on `stream` has ended, or failed.
  virtual void After(uintptr_t stream, Done done) = 0;

  virtual void Revoke(uint64_t id, const core::Key& key) = 0;
  virtual void Grow(uint64_t id, const core::Key& key,
                    const core::Growth& growth) = 0;

  // Lets a pull that waited for a stream go on, or fails it.
  virtual void PagesFree(uint64_t id, const absl::Status& status) = 0;
  virtual void Cancel(uint64_t id) = 0;
  // Somebody waits for one of the pull's layers.
  virtual void WantLayers(uint64_t id) = 0;
};

// Work that reaches one final state.
template <typename Result>
class Work {
 public:
  using Watcher = std::function<void(const Result&)>;

  Work(std::weak_ptr<Controls> controls, std::weak_ptr<Completions> completions,
       std::string label)
      : label(std::move(label)),
        controls_(std::move(controls)),
        completions_(std::move(completions)) {}

  const std::string label;

  uint64_t id() const { return id_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }

  // Null once the pool is gone, or in the child of a fork.
  std::shared_ptr<Controls> controls() const {
    return fork_guard_.forked() ? nullptr : controls_.lock();
  }

  // Calls then(controls, status) at once, or after the work on the stream.
  template <typename Then>
  void After(Stream stream, const Then& then) const {
    const auto now = controls();
    if (now == nullptr) return;
    if (!stream) return then(*now, absl::OkStatus());
    now->After(*stream, [weak = controls_, then](const absl::Status& status) {
      if (const auto later = weak.lock()) then(*later, status);
    });
  }

  void Finish(Result result, Handle handle) {
    std::unique_lock lock(mutex_);
    result_ = std::move(result);
    const Watcher watcher = std::exchange(watcher_, nullptr);
    if (const auto list = completions_.lock(); list && !watcher) {
      list->Add(id_, std::move(handle));
    }
    const auto callbacks = std::exchange(callbacks_, {});
    lock.unlock();
    changed_.notify_all();
    if (watcher) watcher(*result_);
    for (const auto& callback : callbacks) callback();
  }

  void OnDone(std::function<void()> callback) {
    std::unique_lock lock(mutex_);
    if (!result_) return callbacks_.push_back(std::move(callback));
    lock.unlock();
    callback();
  }

  // Gives the result to `watcher`, which must not block, in place of Finished.
  void Watch(Watcher watcher) {
    std::unique_lock lock(mutex_);
    if (!result_) {
      watcher_ = std::move(watcher);
      return;
    }
    lock.unlock();
    watcher(*WaitFor({}));
  }

  bool Done() {
    if (fork_guard_.forked()) return false;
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
  const ForkGuard fork_guard_;
  const std::weak_ptr<Controls> controls_;
  const std::weak_ptr<Completions> completions_;
  Watcher watcher_;
  std::vector<std::function<void()>> callbacks_;
};

// Its id is the offer's serial.
class OfferState : public Work<OfferEnd> {
 public:
  OfferState(std::weak_ptr<Controls> controls,
             std::weak_ptr<Completions> completions, const core::Ticket& ticket,
             const plan::Geometry& geometry, std::unique_ptr<Promise> promise,
             const OfferOptions& options)
      : Work(std::move(controls), std::move(completions), options.label),
        first_token(options.first_token),
        tokens(options.tokens),
        ticket(ticket.ToString()),
        key(ticket.key),
        default_stream(DefaultStream(geometry)),
        promise(std::move(promise)) {}

  // Checks at once, and tells the backend after the work on `stream`.
  absl::Status Grow(std::optional<std::span<const int64_t>> pages,
                    int64_t ready_tokens, int ready_layers,
                    Stream stream) const;

  void OnNews(core::OfferNews news);
  // Calls `watcher`, which must not block, once the offer is claimed.
  void WatchClaim(std::function<void()> watcher);

  const int64_t first_token;
  const int64_t tokens;
  const std::string ticket;
  const core::Key key;
  const Stream default_stream;
  const std::unique_ptr<Promise> promise;
  std::atomic<bool> claimed = false;
  std::atomic<bool> delivered = false;

 private:
  std::function<void()> claim_watcher_;
};

class PullState : public Work<absl::StatusOr<Report>> {
 public:
  PullState(std::weak_ptr<Controls> controls,
            std::weak_ptr<Completions> completions,
            std::shared_ptr<const plan::Geometry> geometry, std::string label)
      : Work(std::move(controls), std::move(completions), std::move(label)),
        geometry_(std::move(geometry)) {}

  void SetLayers(int layers);

  absl::StatusOr<bool> WaitLayer(int layer, Duration timeout);
  // Tells `watcher`, which must not block, how many layers have arrived.
  void WatchLayers(std::function<void(int)> watcher);

 private:
  void TellWatcher();

  const std::shared_ptr<const plan::Geometry> geometry_;
  std::function<void(int)> layer_watcher_;
  std::once_flag layers_wanted_;
  int layers_ = 0;
  int layer_waiters_ = 0;
};

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_HANDLES_H_
