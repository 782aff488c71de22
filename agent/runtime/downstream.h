// A puller's session, at the source's end.
#ifndef KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_
#define KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "agent/core/pool.h"
#include "agent/runtime/inlet.h"
#include "agent/transport/pins.h"

namespace kvferry::runtime {

// Answers the greeting, sets up the link that the puller asks for, and passes
// on the other requests.
class Downstream {
 public:
  struct Handlers {
    std::function<void(const transport::Link::Flow&)> attached;
    std::function<void(const v1::Request&)> request;
    std::function<void()> writable;
    std::function<void()> ended;  // It destroys the session.
  };

  // With a `refusal`, the greeting is answered with that.
  Downstream(Context& context, std::unique_ptr<control::Channel> channel,
             absl::Status refusal, Handlers handlers);

  // Where chunks go.
  transport::Link& link() const;
  // It is grpc until a transport is attached.
  transport::Kind kind() const { return kind_; }
  std::optional<Ip> peer() const { return channel_->peer(); }
  // Whether the puller can read the pool by gets. It may add to the grant.
  bool GrantGets(const core::Pool& pool, const v1::Open& open,
                 v1::Grant& grant);
  void Reply(v1::Reply reply);

 private:
  void OnFrame(const v1::Frame& frame, transport::Link& from);
  absl::Status Greet(const v1::Hello& hello);
  void Attach(const v1::Request& request);
  // `status` is that of opening the link, if the transport has one.
  void AnswerAttach(const v1::Request& request, transport::Kind kind,
                    absl::Status status);
  void Send(transport::Link& link, v1::Reply reply);
  void DropLink();
  void End() const;

  Context& context_;
  const absl::Status refusal_;
  const Handlers handlers_;
  telemetry::Held counted_;
  Loop::Timer handshake_deadline_;
  bool greeted_ = false;
  bool attached_ = false;
  transport::Kind kind_ = transport::Kind::kGrpc;
  bool in_use_ = false;  // A request has come that is not part of setting up.
  Inlet channel_inlet_;
  std::unique_ptr<control::Channel> channel_;
  std::shared_ptr<Inlet> data_inlet_;  // Also while the link opens.
  std::shared_ptr<transport::DataLink> data_link_;
  // The pools that the puller may be reading by gets.
  std::map<uint32_t, transport::Pins::Reader> read_pools_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_
