// One attached engine, as its sidecar serves it.
#ifndef KVFERRY_SERVER_SESSION_H_
#define KVFERRY_SERVER_SESSION_H_

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "agent/local/backend.h"
#include "agent/sidecar/socket.h"
#include "agent/sidecar/wire.h"

namespace kvferry::server {

namespace wire = sidecar::wire;

// Run has a thread to itself. The other methods are for any thread.
class Session {
 public:
  // The sidecar, as all of its sessions see it.
  struct Host {
    local::LocalBackend& agent;
    // Refuses an engine that there is no room for.
    std::function<absl::StatusOr<wire::Welcome>()> welcome;
    // Starts the drain if it has not started. False if `timeout` passes first.
    std::function<bool(Duration timeout)> drain;
  };

  Session(const Host& host, File socket)
      : host_(host),
        engine_(sidecar::PeerOf(socket)),
        channel_(std::move(socket)) {}

  // Returns once the engine has left or Stop was called, and nothing uses the
  // engine's memory any more.
  void Run();
  // In place of Run.
  void Refuse(const absl::Status& why) { Answer(0, why); }

  void Stop();

  void AnnounceDrain();
  // Whether the engine may still send work that it counts as accepted.
  bool may_send_work() const { return may_send_work_; }

 private:
  bool Greet();
  void Handle(const wire::Command& command, sidecar::Files files);
  void Lookup(const wire::Command& command);
  void End();

  void Answer(uint64_t id, const absl::Status& status, wire::Event event = {},
              sidecar::Files files = {});
  // For what blocks, and must not hold up the engine's other calls.
  void InBackground(std::function<void()> task);

  // In session_pools.cc.
  absl::Status Register(const wire::Command& command, sidecar::Files files);
  void ClosePool(const wire::Command& command);
  absl::StatusOr<api::PoolState*> FindPool(uint64_t number);
  absl::Status Offer(const wire::Command& command);
  absl::Status Pull(const wire::Command& command);
  void ControlOffer(const wire::Command& command);
  void ControlPull(const wire::Command& command);

  // In session_borrows.cc.
  void Borrow(const wire::Command& command);
  absl::Status Lend(uint64_t id, const wire::Borrow& request);
  absl::Status Check(const wire::Command& command);

  // Work that is not final, by the engine's id for it.
  template <typename State>
  class Table {
   public:
    void Put(uint64_t id, std::shared_ptr<State> state) {
      const std::lock_guard lock(mutex_);
      states_[id] = std::move(state);
    }
    bool Replace(uint64_t id, std::shared_ptr<State> state) {
      const std::lock_guard lock(mutex_);
      const auto found = states_.find(id);
      if (found != states_.end()) found->second.swap(state);
      return found != states_.end();
    }
    bool Has(uint64_t id) {
      const std::lock_guard lock(mutex_);
      return states_.contains(id);
    }
    std::shared_ptr<State> Find(uint64_t id) {
      const std::lock_guard lock(mutex_);
      const auto found = states_.find(id);
      return found == states_.end() ? nullptr : found->second;
    }
    void Erase(uint64_t id) {
      const std::lock_guard lock(mutex_);
      states_.erase(id);
    }
    void Clear() {
      const std::lock_guard lock(mutex_);
      states_.clear();
    }

   private:
    std::mutex mutex_;
    absl::flat_hash_map<uint64_t, std::shared_ptr<State>> states_;
  };

  const Host& host_;
  const ucred engine_;
  sidecar::Channel channel_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> ending_ = false;
  std::mutex greeting_;  // A drain is in the welcome, or announced after it.
  std::atomic<bool> may_send_work_ = false;

  std::map<uint64_t, std::shared_ptr<api::PoolState>> pools_;
  Table<api::OfferState> offers_;
  Table<api::PullState> pulls_;
  Table<api::BorrowState> borrows_;  // Null while one is being asked for.
  std::list<std::future<void>> background_;
};

}  // namespace kvferry::server

#endif  // KVFERRY_SERVER_SESSION_H_
