// One connection to a source, at the puller's end.
#ifndef KVFERRY_AGENT_SESSION_PULLER_SESSION_H_
#define KVFERRY_AGENT_SESSION_PULLER_SESSION_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include <vector>
#include "agent/session/credit_triage.h"
#include "agent/session/handshake.h"
#include "agent/session/puller_lanes.h"
#include "agent/session/remote_pools.h"
#include "agent/session/subscription.h"

namespace kvferry::session {

// Routes replies and chunks to subscriptions, gives credit, and notices
// silence. For the executor's thread.
class PullerSession : public std::enable_shared_from_this<PullerSession> {
 public:
  struct Handlers {
    std::function<void(PullerSession&)> ready;
    std::function<void()> silence;  // silent() has changed.
    std::function<void(PullerSession&, const absl::Status&)> closed;
    data::Warn warn;
  };

  PullerSession(Environment& environment, CreditTriage& triage,
                std::unique_ptr<transport::Channel> channel,
                const Target& target, Handlers handlers);

  bool ready() const { return ready_; }  // The handshake is over.
  // It has been silent for most of a second, with something asked of it.
  bool silent() const { return silent_; }
  bool retired() const { return retired_; }
  bool idle() const { return subscriptions_.empty(); }

  // These are for a session that is ready, and not closed.
  const transport::Route& route() const { return link_.route; }
  PullerLanes& lanes() { return *lanes_; }
  RemotePools& pools() { return *pools_; }
  void Add(Subscription& subscription);
  void Remove(const Subscription& subscription);
  void Send(v1::Request request);

  uint64_t chunks_received() const { return received_ + staged_; }
  // No credit is given for the chunk at hand until the result is dropped.
  std::shared_ptr<void> HoldCredit();
  // Its chunks are for this work, which has ended if it has no bytes.
  void Track(const Urgency& work);

  // Closes once it is idle.
  void Retire();
  // Frees all that it holds. Not from inside a link.
  void Close(const absl::Status& why);

 private:
  void OnFrame(const v1::Frame& frame);
  void OnChunk(std::span<const std::byte> bytes);
  void OnStaged(const v1::Reply& reply);
  void OnAnnounced(const transport::LaneHead& head,
                   transport::Lanes::Handlers::Then then);
  void OnHandshake(absl::StatusOr<Handshake::Outcome> outcome);
  void GiveCredit(bool even_if_late);
  void Heard();
  void Tick();
  void CloseSoon(const absl::Status& why);

  Environment& environment_;
  CreditTriage& triage_;
  const uint64_t id_ = triage_.NewSession();
  const Target target_;
  const Handlers handlers_;
  std::optional<telemetry::Held> counted_;
  std::map<uint64_t, Subscription*> subscriptions_;

  bool ready_ = false;
  bool retired_ = false;
  bool silent_ = false;
  bool closed_ = false;
  int silent_ticks_ = 0;
  Executor::Timer ticker_;

  uint64_t received_ = 0;  // Chunks.
  uint64_t held_ = 0;
  uint64_t credited_ = 0;
  uint64_t staged_ = 0;
  std::vector<std::function<void()>> held_lanes_;  // As credit is.
  size_t leases_ = 0;
  std::vector<v1::Slot> slots_read_;  // And not yet given back.

  std::optional<FrameReader> reader_;
  std::unique_ptr<transport::Channel> channel_;
  std::optional<Handshake> handshake_;
  Handshake::Outcome link_;
  std::optional<PullerLanes> lanes_;
  std::optional<RemotePools> pools_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_PULLER_SESSION_H_
