// What both ends of a session do with a link.
#ifndef KVFERRY_AGENT_RUNTIME_INLET_H_
#define KVFERRY_AGENT_RUNTIME_INLET_H_

#include <functional>
#include <memory>

#include "agent/runtime/context.h"
#include "kvferry/v1/agent.pb.h"

namespace kvferry::runtime {

// Receives from one link. Frames and failures go through the loop's queue, so
// that a handler may destroy the link, and so that a request never overtakes
// the posted offer that it names. Nothing is handled once the inlet is gone.
class Inlet final : public transport::Link::Receiver {
 public:
  struct Handlers {
    std::function<void(const v1::Frame&)> frame;
    std::function<void(const absl::Status&)> broken;
    // These two run inside the link, and may be empty.
    std::function<void(std::span<const std::byte>)> chunk;
    std::function<void()> writable;
  };

  Inlet(Loop& loop, Handlers handlers)
      : loop_(loop),
        handlers_(std::make_shared<Handlers>(std::move(handlers))) {}

  // A longer frame breaks the link unparsed, since parsing can multiply its
  // size.
  void LimitFrames(size_t bytes) { max_frame_bytes_ = bytes; }

  void OnFrame(std::string_view bytes) override;
  void OnChunk(std::span<const std::byte> chunk) override;
  void OnBroken(const absl::Status& why) override;
  void OnWritable() override;

 private:
  Loop& loop_;
  std::shared_ptr<Handlers> handlers_;
  size_t max_frame_bytes_ = transport::kMaxFrameBytes;
};

// As Ucx::Open, for any kind that has a data link. `peer` is the other end of
// the control connection.
void OpenDataLink(
    Context& context, transport::Kind kind, transport::Side side,
    const Ip& peer, const std::shared_ptr<Inlet>& inlet,
    const std::function<
        void(absl::StatusOr<std::shared_ptr<transport::DataLink>>)>& opened);

void SendFrame(Context& context, transport::Link& link, const v1::Frame& frame);

// This agent's half of the greeting.
v1::Hello HelloOf(const Context& context, uint64_t incarnation);

v1::Attach AttachOf(transport::Kind kind, const transport::Endpoint& endpoint);
transport::Endpoint EndpointOf(const v1::Attach& attach);

}  // namespace kvferry::runtime

#endif  // KVFERRY_AGENT_RUNTIME_INLET_H_
