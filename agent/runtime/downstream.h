// A puller's session, at the source's end.
#ifndef KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_
#define KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_

#include <functional>
#include <memory>
#include <optional>

#include "agent/runtime/inlet.h"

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
  // Null on any other transport.
  const transport::UcxLink* rdma() const {
    return rdma_ ? ucx_.get() : nullptr;
  }
  void Reply(v1::Reply reply);

 private:
  void OnFrame(const v1::Frame& frame, transport::Link& from);
  absl::Status Greet(const v1::Hello& hello);
  absl::StatusOr<v1::Attach> Attach(const v1::Attach& attach);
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
  bool streams_ = true;
  bool rdma_ = false;
  bool in_use_ = false;  // A request has come that is not part of setting up.
  Inlet channel_inlet_;
  std::unique_ptr<control::Channel> channel_;
  std::optional<Inlet> ucx_inlet_;
  std::unique_ptr<transport::UcxLink> ucx_;
};

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_DOWNSTREAM_H_
