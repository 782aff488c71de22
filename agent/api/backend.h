// What stands behind Agent, Pool and Borrowed: an agent in this process, or a
// sidecar. All of it is thread-safe.
#ifndef KVFERRY_AGENT_API_BACKEND_H_
#define KVFERRY_AGENT_API_BACKEND_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/api/admission.h"
#include "agent/api/handles.h"
#include "agent/base/address.h"
#include "agent/core/pool.h"
#include "agent/snapshot/pool_access.h"
#include "kvferry/agent.h"

namespace kvferry::api {

using Owners = std::vector<std::shared_ptr<const void>>;
using Tickets = std::span<const std::string>;

// A pool that has passed its checks.
struct PoolSpec {
  // Takes `memory` and the description.
  std::shared_ptr<core::Pool> Register(core::Issuer issuer);

  plan::PoolMemory memory;
  v1::Pool description;
  int rank = 0;
  int ranks = 1;
  absl::Status writable;
  Owners owners;
  Interrupted interrupted;
  // Of GPU memory that was itself imported, which CUDA cannot export again.
  std::optional<v1::Memory> exported;
};

// Closes the agent when the last Agent, Pool or Borrowed is gone. The methods
// are those of Agent.
class Backend : public std::enable_shared_from_this<Backend> {
 public:
  virtual ~Backend() = default;

  virtual const ForkGuard& fork_guard() const = 0;
  virtual Admission& admission() = 0;
  virtual const std::shared_ptr<Completions>& completions() = 0;

  virtual const std::string& address() const = 0;
  virtual const std::string& listen_address() const = 0;
  virtual const std::string& http_address() const = 0;
  virtual absl::StatusOr<std::shared_ptr<PoolState>> Register(
      PoolSpec spec) = 0;
  virtual absl::Status Renew(Tickets tickets) = 0;
  // With `ranks` of zero, for all ranks.
  virtual absl::Status Release(Tickets tickets, int rank, int ranks) = 0;
  virtual absl::StatusOr<std::shared_ptr<BorrowState>> Borrow(
      const std::string& ticket, const BorrowOptions& options) = 0;
  virtual absl::StatusOr<std::string> Lookup(
      const std::string& address, const std::string& label, Duration timeout,
      const Interrupted& interrupted) = 0;
  virtual absl::Status CheckPeer(const Address& peer) const = 0;
  virtual Stats GetStats() = 0;
  virtual std::string Metrics() = 0;
  virtual void Close() = 0;
};

// Held by Pool handles, and by offers and pulls until they are final.
class PoolState : public std::enable_shared_from_this<PoolState> {
 public:
  PoolState(std::shared_ptr<Backend> agent, core::PoolPtr pool)
      : agent(std::move(agent)), pool(std::move(pool)) {}

  // It has no work left by now, so this does not block.
  virtual ~PoolState() { PoolState::Close(); }

  // With a stream in the options, these only hold the work back. The caller
  // lets it go on through the handle's controls.
  absl::StatusOr<std::shared_ptr<OfferState>> Offer(
      const OfferOptions& options);
  absl::StatusOr<std::shared_ptr<PullState>> Pull(Tickets tickets,
                                                  const PullOptions& options);

  virtual const std::string& issuer() const = 0;
  // These two only while the pool is held open.
  virtual absl::Status Publish(const std::string& label) = 0;
  virtual snapshot::PoolAccess access() const = 0;

  virtual void Close() {
    if (!agent->fork_guard().forked()) agent->admission().ClosePool(pool->id());
  }

  const std::shared_ptr<Backend> agent;
  const core::PoolPtr pool;

 protected:
  // The options have passed their checks, which gave `ready`.
  virtual absl::StatusOr<std::shared_ptr<OfferState>> StartOffer(
      const OfferOptions& options, const core::Growth& ready,
      std::unique_ptr<Promise> promise) = 0;
  virtual absl::StatusOr<std::shared_ptr<PullState>> StartPull(
      Tickets tickets, const PullOptions& options) = 0;

  // Makes work final, and counts it out.
  void End(const std::shared_ptr<OfferState>& state, OfferEnd end) const;
  void End(const std::shared_ptr<PullState>& state,
           absl::StatusOr<Report> result) const;
};

template <typename Options>
Options WithStream(Options options, const PoolState& state) {
  if (!options.stream) options.stream = DefaultStream(*state.pool->geometry);
  return options;
}

// What copies of a Borrowed share. A subclass releases when it is destroyed.
class BorrowState {
 public:
  explicit BorrowState(std::shared_ptr<Backend> agent)
      : agent_(std::move(agent)) {}
  virtual ~BorrowState() = default;

  absl::Status Check(const Interrupted& interrupted);
  absl::Status Close(const Interrupted& interrupted);

  // Set before it is shared.
  std::shared_ptr<const plan::Geometry> geometry;
  v1::Memory memory;
  std::vector<Part> parts;
  std::vector<int64_t> pages;
  int64_t tokens = 0;
  int64_t first_token = 0;

 protected:
  // Asks the source whether the offer holds.
  virtual absl::Status Confirm(const Interrupted& interrupted) = 0;
  // Safe to repeat.
  virtual void Release() = 0;

 private:
  const std::shared_ptr<Backend> agent_;
  Latch<absl::Status> verdict_;
};

}  // namespace kvferry::api

#endif  // KVFERRY_AGENT_API_BACKEND_H_
