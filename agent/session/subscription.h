// One pull's, borrow's or release's dealings with one peer.
#ifndef KVFERRY_AGENT_SESSION_SUBSCRIPTION_H_
#define KVFERRY_AGENT_SESSION_SUBSCRIPTION_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "agent/core/wire.h"
#include "agent/data/pool_reader.h"
#include "agent/transport/lanes.h"

namespace kvferry::session {

class Peer;
class PullerSession;

// Peers::Subscribe starts it, and it lasts until Leave, its loss or its
// destruction. Its request ids are its own, below core::kPullIds. For the
// executor's thread.
class Subscription {
 public:
  Subscription() = default;
  Subscription(const Subscription&) = delete;
  virtual ~Subscription() { Leave(); }

  void Leave();

  // Null while it waits for one.
  PullerSession* session() const { return session_.get(); }
  // The peer has not been heard for a while, or cannot be reached.
  bool silent() const { return silent_; }

  // It does nothing without a session.
  void Send(v1::Request request) const;

 private:
  friend class Peer;
  friend class Peers;
  friend class PullerSession;

  // It has a session, and may send. Any of these four may destroy it.
  virtual void OnConnected() = 0;
  virtual void OnReply(const v1::Reply& reply) = 0;
  virtual void OnSilence() {}  // silent() has changed.
  virtual void OnLost(const absl::Status& why) = 0;

  virtual void OnStaged(uint64_t /*id*/, const v1::Staged& /*staged*/,
                        const data::SlotReader::Lease& /*lease*/) {}
  // As in Lanes::Handlers. It gives the bytes of a task that it takes.
  virtual int64_t OnAnnounced(const core::ChunkHeader& /*header*/,
                              const transport::Lanes::Handlers::Then& then) {
    then(nullptr);
    return 0;
  }
  virtual void OnChunk(uint64_t /*id*/, const core::Chunk& /*chunk*/) {}

  // Forgets what it has sent, so that it can start again in another session.
  // False if it is too late for that. One that is only silent may be congested,
  // and is not worth giving up what is under way.
  virtual bool Restart(bool closed) = 0;

  // Whether it goes on waiting while the peer cannot be reached.
  virtual bool persistent() const { return false; }

  std::shared_ptr<Peer> peer_;
  std::shared_ptr<PullerSession> session_;
  uint64_t number_ = 0;
  bool silent_ = false;
  bool redialled_ = false;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_SUBSCRIPTION_H_
