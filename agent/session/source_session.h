// A puller's session, at the source's end.
#ifndef KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_
#define KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "agent/data/cross_memory.h"
#include "agent/data/lane_outlet.h"
#include "agent/data/local_pool.h"
#include "agent/data/slot_outlet.h"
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
    std::function<void(int64_t)> delivered;  // Bytes, from an outlet.
    std::function<void(const core::OutgoingChunk&, const absl::Status&)> packed;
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
  // These three are as in core::Source::Effects.
  bool MayMap(const core::Pool& pool) const;
  bool AddWays(const data::LocalPool& pool, const v1::Open& open, bool mapped,
               v1::Grant& grant);
  core::Outlet* OutletFor(const data::LocalPool& pool, const v1::Fetch& fetch);

  void Reply(v1::Reply reply);

 private:
  void OnFrame(const v1::Frame& frame, transport::Link& from);
  absl::Status Greet(const v1::Hello& hello);
  void Attach(const v1::Request& request);
  // `status` is that of opening the link, if the transport has one.
  void AnswerAttach(const v1::Request& request, std::optional<Transport> kind,
                    const absl::Status& status);
  void Send(transport::Link& link, v1::Reply reply);
  void AddSlots(const data::LocalPool& pool, const v1::Open& open, bool mapped,
                v1::Grant& grant);
  void AddLanes(uint32_t group, v1::Grant& grant);
  void OnSilentHolder();
  void DropLink();
  void End() const;

  Environment& environment_;
  const absl::Status refusal_;
  const Handlers handlers_;
  telemetry::Held counted_;
  Executor::Timer handshake_deadline_;
  bool greeted_ = false;
  bool same_host_ = false;
  bool same_fabric_ = false;  // Both sides allow fabric handles.
  std::optional<Transport> transport_;
  bool in_use_ = false;  // A request has come that is not part of setting up.
  FrameReader channel_reader_;
  std::unique_ptr<transport::Channel> channel_;
  std::shared_ptr<FrameReader> data_reader_;  // Also while the link opens.
  std::shared_ptr<transport::DataLink> joining_link_;
  std::shared_ptr<transport::DataLink> data_link_;
  // The pools that the puller may be reading by gets, or have mapped on a GPU.
  std::map<uint32_t, std::shared_ptr<const void>> read_pools_;
  std::map<uint32_t, std::shared_ptr<data::SlotOutlet>>
      outlets_;  // By their slots' id.
  data::Challenge challenge_ = {};
  uint32_t lane_group_ = 0;
  std::shared_ptr<transport::Lanes> lanes_;
  std::map<const data::DeviceQueue*, std::shared_ptr<data::LaneOutlet>>
      lane_outlets_;
};

}  // namespace kvferry::session

#endif  // KVFERRY_AGENT_SESSION_SOURCE_SESSION_H_
