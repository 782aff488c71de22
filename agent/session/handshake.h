// Finds the best link to a source that works.
#ifndef KVFERRY_AGENT_SESSION_HANDSHAKE_H_
#define KVFERRY_AGENT_SESSION_HANDSHAKE_H_

#include <functional>
#include <memory>
#include <optional>

#include "agent/session/frame_reader.h"
#include "agent/transport/route.h"

namespace kvferry::session {

// Whom a handshake is with, and for which GPUs.
struct Target {
  Address address;
  uint64_t incarnation = 0;
  int place_there = 0;
  int place_here = 0;
  bool patient = false;  // Pulls have another session meanwhile.
};

// Greets the source, then tries each transport that both sides allow: attaches
// it, and sends a ping through it. Its request ids are below kHandshakeIds.
class Handshake {
 public:
  static constexpr uint64_t kHandshakeIds = 32;

  struct Outcome {
    transport::Route route;
    int64_t window = 0;
    Duration round_trip = Duration::max();  // The shortest.
    // Both are null where requests stay on the control connection.
    std::shared_ptr<FrameReader> reader;
    std::shared_ptr<transport::DataLink> link;
  };

  // `handlers` are for the links that it opens.
  Handshake(Environment& environment, transport::Channel& channel,
            const Target& target, FrameReader::Handlers handlers,
            std::function<void(absl::StatusOr<Outcome>)> done);

  void OnReply(const v1::Reply& reply);
  void OnLinkBroken(const absl::Status& why);
  // A few times a second, until done.
  void Tick();

 private:
  enum class State { kGreeting, kOpening, kAttaching, kProbing, kDone };

  void OnHello(const v1::Reply& reply);
  void OnAttach(const v1::Reply& reply);
  void TryNext();
  void SendAttach();
  void Probe();
  int PongsToGiveUp() const;
  void Finish(const absl::Status& status);
  void Send(transport::Link& link, v1::Request request);

  Environment& environment_;
  transport::Channel& channel_;
  const Target target_;
  const FrameReader::Handlers handlers_;
  const std::function<void(absl::StatusOr<Outcome>)> done_;
  State state_ = State::kGreeting;
  uint64_t awaited_ = 1;  // The id of the reply that moves us on.
  std::optional<transport::RouteSearch> search_;
  Time asked_;
  int control_pongs_ = 0;
  Outcome outcome_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_HANDSHAKE_H_
