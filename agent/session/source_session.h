// A puller's session, at the source's end.
#ifndef KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_
#define KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "agent/data/local_pool.h"
#include "agent/session/frame_reader.h"

namespace kvferry::session {

// Answers the greeting, sets up the link that the puller asks for, and passes
// on the other requests.
class SourceSession {
 public:
  struct Handlers {
    std::function<void(const transport::Link::Flow&)> attached;
    std::function<void(const v1::Request&)> request;
    std::function<void()> writable;
    std::function<void()> ended;  // It destroys the session.
  };

  // With a `refusal`, the greeting is answered with that.
  SourceSession(Environment& environment,
                std::unique_ptr<transport::Channel> channel,
                absl::Status refusal, Handlers handlers);

  // Where chunks go.
  transport::Link& link() const;
  // Empty while pages cannot stream.
  std::optional<Transport> transport() const { return transport_; }
  std::optional<Ip> peer() const { return channel_->peer(); }
  // Whether the puller can read the pool by gets. It may add to the grant.
  bool GrantGets(const data::LocalPool& pool, const v1::Open& open,
                 v1::Grant& grant);
  void Reply(v1::Reply reply);

 private:
  void OnFrame(const v1::Frame& frame, transport::Link& from);
  absl::Status Greet(const v1::Hello& hello);
  void Attach(const v1::Request& request);
  // `status` is that of opening the link, if the transport has one.
  void AnswerAttach(const v1::Request& request, std::optional<Transport> kind,
                    absl::Status status);
  void Send(transport::Link& link, v1::Reply reply);
  void DropLink();
  void End() const;

  Environment& environment_;
  const absl::Status refusal_;
  const Handlers handlers_;
  telemetry::Held counted_;
  Executor::Timer handshake_deadline_;
  bool greeted_ = false;
  std::optional<Transport> transport_;
  bool in_use_ = false;  // A request has come that is not part of setting up.
  FrameReader channel_reader_;
  std::unique_ptr<transport::Channel> channel_;
  std::shared_ptr<FrameReader> data_reader_;  // Also while the link opens.
  std::shared_ptr<transport::DataLink> data_link_;
  // The pools that the puller may be reading by gets.
  std::map<uint32_t, std::shared_ptr<const void>> read_pools_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_
