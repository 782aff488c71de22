// What both ends of a session do with a link.
#ifndef KVFERRY_AGENT_SESSION_FRAME_READER_H_
#define KVFERRY_AGENT_SESSION_FRAME_READER_H_

#include <functional>
#include <memory>

#include "agent/session/environment.h"
#include "kvferry/v1/agent.pb.h"

namespace kvferry::session {

// Receives from one link. Frames and failures go through the loop's queue, so
// that a handler may destroy the link, and so that a request never overtakes
// the posted offer that it names. Nothing is handled once the reader is gone.
class FrameReader final : public transport::Link::Receiver {
 public:
  struct Handlers {
    std::function<void(const v1::Frame&)> frame;
    std::function<void(const absl::Status&)> broken;
    // These two run inside the link, and may be empty.
    std::function<void(std::span<const std::byte>)> chunk;
    std::function<void()> writable;
  };

  FrameReader(Executor& executor, Handlers handlers)
      : executor_(executor),
        handlers_(std::make_shared<Handlers>(std::move(handlers))) {}

  // A longer frame breaks the link unparsed, since parsing can multiply its
  // size.
  void LimitFrames(size_t bytes) { max_frame_bytes_ = bytes; }

  void OnFrame(std::string_view bytes) override;
  void OnChunk(std::span<const std::byte> chunk) override;
  void OnBroken(const absl::Status& why) override;
  void OnWritable() override;

 private:
  Executor& executor_;
  std::shared_ptr<Handlers> handlers_;
  size_t max_frame_bytes_ = transport::kMaxFrameBytes;
};

void SendFrame(Environment& environment, transport::Link& link,
               const v1::Frame& frame);

// This agent's half of the greeting.
v1::Hello HelloOf(const Environment& environment, uint64_t incarnation);

v1::Attach AttachOf(std::optional<Transport> kind,
                    const transport::DataLink* link);
Host HostOf(const v1::Hello& hello);
transport::Endpoint EndpointOf(const v1::Attach& attach);

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_FRAME_READER_H_
