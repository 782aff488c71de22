// What a puller knows of one source's pools: their geometry, the plans, and the
// way to read each.
#ifndef KVFERRY_AGENT_SESSION_REMOTE_POOLS_H_
#define KVFERRY_AGENT_SESSION_REMOTE_POOLS_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "agent/base/random.h"
#include "agent/core/pull.h"
#include "agent/data/cross_memory.h"
#include "agent/data/gets.h"
#include "agent/data/mappings.h"
#include "agent/data/ways.h"
#include "agent/session/environment.h"
#include "agent/transport/route.h"

namespace kvferry::session {

// For one session. No callback runs once that has closed.
class RemotePools {
 public:
  struct Agreed {
    std::shared_ptr<const plan::Geometry> source;
    plan::PlanPtr plan;  // Null for a borrow.
  };
  using Done = std::function<void(const absl::StatusOr<Agreed>&)>;

  RemotePools(Environment& environment, const transport::Route& route,
              const std::shared_ptr<transport::DataLink>& link,
              std::function<void(v1::Request)> send, const data::Warn& warn);

  // Asks the source once per pair of pools, and remembers a refusal too. `done`
  // may run before this returns. `destination` is null for a borrow.
  void Negotiate(const core::Ticket& ticket, core::PoolPtr destination,
                 Done done);
  void OnReply(const v1::Reply& reply);

  // What a pull has asked for, which it keeps until its grant.
  struct Asked {
    core::Terms terms;
    data::Move move;
    std::shared_ptr<data::Seat> seat;  // Null where it reads by itself.
  };
  // By the best way that suits the plan and has not failed.
  Asked TermsFor(const core::Ticket& ticket, plan::PlanPtr plan,
                 const data::LocalPool& destination, const core::PullSpec& spec,
                 uint32_t lanes);

  // At most one is set. With neither, pages stream.
  struct Readers {
    std::shared_ptr<data::PoolReader> pool;
    std::shared_ptr<data::SlotReader> slots;
  };
  // For the grant of those terms' Open.
  void ReadersFor(uint32_t pool, const data::LocalPool& destination,
                  const Asked& asked, const v1::Grant& grant,
                  std::function<void(Readers)> done);

  data::Mappings& mappings() { return mappings_; }

  // The settled negotiations of pulls.
  void ForEachPlan(absl::FunctionRef<void(uint32_t source, uint32_t destination,
                                          const absl::StatusOr<Agreed>&)>
                       visit) const;

  void ForgetDestination(uint32_t destination);

 private:
  using Pair = std::pair<uint32_t, uint32_t>;  // Source and destination pool.

  struct Waiter {
    v1::OfferRef offer;
    Done done;
  };

  struct Negotiation {
    core::PoolPtr destination;  // Until it is settled.
    std::deque<Waiter> waiters;
    std::optional<absl::StatusOr<Agreed>> result;
    std::optional<telemetry::Held> counted;
  };

  void Ask(const Pair& pair);
  absl::StatusOr<Agreed> Settle(uint32_t pool, const core::PoolPtr& destination,
                                const v1::Negotiated& answer);
  // Null where no way into the source's process suits.
  std::unique_ptr<data::PoolReader> ProcessReaderFor(
      const plan::Geometry& source, const data::LocalPool& destination,
      const Asked& asked, const v1::Grant& grant) const;
  void SlotReaderFor(const data::LocalPool& destination, const v1::Slots& slots,
                     const std::function<void(Readers)>& done);
  void ForgetSource(uint32_t pool);

  telemetry::Counters& counters_;
  const transport::Route& route_;
  const std::function<void(v1::Request)> send_;
  std::map<Pair, Negotiation> negotiations_;
  std::map<uint64_t, Pair> asked_;  // By request id.
  uint64_t requests_ = 0;
  std::map<uint32_t, std::shared_ptr<const plan::Geometry>> geometries_;
  const data::Challenge challenge_ = Random<data::Challenge>();
  data::Mappings mappings_;
  data::JointReads joint_reads_;
  const std::unique_ptr<data::Gets> gets_;  // Null unless the link has them.
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_REMOTE_POOLS_H_
