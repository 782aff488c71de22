// A session with one source, at the puller's end.
#ifndef KVFERRY_AGENT_RUNTIME_UPSTREAM_H_
#define KVFERRY_AGENT_RUNTIME_UPSTREAM_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "agent/core/wire.h"
#include "agent/runtime/catalog.h"
#include "agent/runtime/handshake.h"

namespace kvferry::runtime {

// Routes replies and chunks to its clients, gives credit, and notices silence.
// For the loop's thread.
class Upstream : public std::enable_shared_from_this<Upstream> {
 public:
  // Ids are the client's own, below core::kPullIds.
  class Client {
   public:
    virtual ~Client() = default;
    virtual void OnReply(const v1::Reply& reply) = 0;
    // True if the chunk has been consumed. Otherwise call Consumed later.
    virtual bool OnChunk(uint64_t /*id*/, const core::Chunk& /*chunk*/) {
      return true;
    }
    virtual void OnStalled(bool /*stalled*/) {}
    // Nothing more will come.
    virtual void OnLost(const absl::Status& why) = 0;
  };

  // A client's place in a session, until it is destroyed.
  class Seat {
   public:
    Seat(std::shared_ptr<Upstream> session, Client& client);
    Seat(const Seat&) = delete;
    ~Seat();

    Upstream& session() const { return *session_; }
    // Requests wait for the handshake.
    void Send(v1::Request request) const;

   private:
    std::shared_ptr<Upstream> session_;
    uint64_t number_;
  };

  struct Handlers {
    // Something is slower than it could be.
    std::function<void(const std::string&)> warn;
    std::function<void(Upstream&)> closed;
  };

  Upstream(Context& context, std::unique_ptr<control::Channel> channel,
           uint64_t incarnation, Handlers handlers);

  Catalog& catalog() { return catalog_; }
  bool ready() const { return ready_; }  // The handshake is over.
  // Empty until then, and where no transport works.
  std::optional<transport::Kind> transport() const { return transport_; }
  // As in Handshake::Outcome.
  const std::string& failures() const { return failures_; }
  bool idle() const { return clients_.empty(); }
  // It has been silent for most of a second, with something asked of it.
  bool stalled() const { return stalled_; }
  bool retired() const { return retired_; }

  void Consumed();
  // Closes once no client is left.
  void Retire();
  // Frees all that it holds, and tells the clients.
  void Close(const absl::Status& why);
  // The same, from inside a link or a client.
  void CloseSoon(const absl::Status& why);

 private:
  void OnFrame(const v1::Frame& frame);
  void OnChunk(std::span<const std::byte> bytes);
  void OnHandshake(absl::StatusOr<Handshake::Outcome> outcome);
  void Send(v1::Request request);
  void Heard();
  void Tick();
  void SetStalled(bool stalled);
  void ForEachClient(const std::function<void(Client&)>& visit);

  Context& context_;
  const Handlers handlers_;
  std::optional<telemetry::Held> counted_;
  std::shared_ptr<void> on_fallback_;
  std::map<uint64_t, Client*> clients_;
  uint64_t last_client_ = 0;
  std::vector<v1::Request> waiting_;
  std::optional<transport::Kind> transport_;
  std::string failures_;
  bool ready_ = false;
  bool retired_ = false;
  bool stalled_ = false;
  bool closed_ = false;
  int silent_ticks_ = 0;
  Loop::Timer ticker_;
  int64_t window_ = 0;
  uint64_t received_ = 0;  // Chunks.
  uint64_t consumed_ = 0;
  uint64_t credited_ = 0;
  Catalog catalog_;
  std::optional<Inlet> inlet_;
  std::unique_ptr<control::Channel> channel_;
  std::optional<Handshake> handshake_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_UPSTREAM_H_
