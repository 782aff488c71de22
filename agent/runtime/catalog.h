// What a puller knows of one source's pools: their geometry, the plans, and
// their memory where it can be mapped.
#ifndef KVFERRY_AGENT_RUNTIME_CATALOG_H_
#define KVFERRY_AGENT_RUNTIME_CATALOG_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "agent/core/pull.h"
#include "agent/runtime/handshake.h"
#include "agent/runtime/one_sided.h"

namespace kvferry::runtime {

class Catalog {
 public:
  struct Terms {
    std::shared_ptr<const plan::Geometry> source;
    plan::PlanPtr plan;  // Null for a borrow.
    transport::Kind transport;
    bool digests;  // As in Handshake::Outcome.
  };
  using Done = std::function<void(const absl::StatusOr<Terms>&)>;
  using MappingPtr = std::shared_ptr<const core::Mapping>;
  // The mapping is null where the grant has to be streamed.
  using Granted = std::function<void(const v1::Reply&, const MappingPtr&)>;

  Catalog(Context& context, std::function<void(v1::Request)> send,
          std::function<void(const std::string&)> warn)
      : context_(context), send_(std::move(send)), warn_(std::move(warn)) {}

  void SetLink(const Handshake::Outcome& link);

  // Asks the source once per pair of pools, and remembers a refusal too. `done`
  // may run before this returns, and never runs if the session is lost.
  // `destination` is null for a borrow.
  void Negotiate(const core::Ticket& ticket, core::PoolPtr destination,
                 Done done);
  void OnReply(const v1::Reply& reply);

  // Why the negotiated pool cannot be read in place. OK if it may be.
  absl::Status WhyNotInPlace(uint32_t pool, const Location& reader) const;
  // An Open that asks for all that reading in place needs.
  v1::Open OpenInPlace(uint32_t pool, const Location& reader) const;
  // Maps the pool once, for a reply with a grant. `granted` runs before this
  // returns, unless a GPU has yet to map it, and never if the session is lost.
  void MappingFor(uint32_t pool, const Location& reader, const v1::Reply& reply,
                  Granted granted);

  // These two are the same for a pull, which may also read by gets. `open` is
  // what OpenFor gave, or a plain one.
  v1::Open OpenFor(uint32_t pool, const plan::Plan& plan,
                   const core::Pool& destination) const;
  void MappingFor(uint32_t pool, const core::Pool& destination,
                  const v1::Open& open, const v1::Reply& reply,
                  Granted granted);

  // The settled negotiations of pulls.
  void ForEachPlan(absl::FunctionRef<void(uint32_t source, uint32_t destination,
                                          const absl::StatusOr<Terms>&)>
                       visit) const;
  bool mapped(uint32_t pool) const;

  void ForgetDestination(uint32_t destination);
  void Clear();

 private:
  using Pair = std::pair<uint32_t, uint32_t>;  // Source and destination pool.
  struct Waiter {
    v1::OfferRef offer;
    Done done;
  };
  struct Negotiation {
    core::PoolPtr destination;  // Until it is settled.
    std::deque<Waiter> waiters;
    std::optional<absl::StatusOr<Terms>> result;
    std::optional<telemetry::Held> counted;
  };
  struct Mapped {
    absl::StatusOr<MappingPtr> mapping = nullptr;  // Null until it is known.
    std::vector<std::pair<v1::Reply, Granted>> waiters;
    std::optional<telemetry::Held> counted;
  };
  struct Remote {
    std::shared_ptr<const plan::Geometry> geometry;
    // By the ordinal of its device.
    std::map<int, std::shared_ptr<Mapped>> by_reader;
  };

  void Ask(const Pair& pair);
  absl::StatusOr<Terms> Settle(uint32_t pool, const core::PoolPtr& destination,
                               const v1::Negotiated& answer);
  void StartMapping(const Remote& remote, int ordinal,
                    const v1::Memory& memory);
  void OnMapped(Mapped& mapped, absl::StatusOr<MappingPtr> mapping);
  void ForgetSource(uint32_t pool);

  Context& context_;
  const std::function<void(v1::Request)> send_;
  const std::function<void(const std::string&)> warn_;
  Handshake::Outcome link_{};
  std::map<Pair, Negotiation> negotiations_;
  std::map<uint64_t, Pair> asked_;  // By request id.
  uint64_t requests_ = 0;
  std::map<uint32_t, Remote> remotes_;
  std::unique_ptr<OneSided> one_sided_;  // Null unless the link carries gets.
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_CATALOG_H_
