// The source's half of the way of lanes: data threads pack and send whole
// tasks.
#ifndef KVFERRY_AGENT_DATA_LANE_OUTLET_H_
#define KVFERRY_AGENT_DATA_LANE_OUTLET_H_

#include <map>

#include "agent/core/source.h"
#include "agent/data/lane_task.h"
#include "agent/data/local_pool.h"

namespace kvferry::data {

// For one session and one device, on the executor's thread.
class LaneOutlet final : public core::Outlet,
                         public std::enable_shared_from_this<LaneOutlet> {
 public:
  struct Handlers {
    std::function<void(int64_t)> sent;  // Bytes. Room may have another answer.
    std::function<void()> silent;       // See Slots::Holder.
    // It runs even once the outlet is gone.
    std::function<void(const core::OutgoingChunk&, const absl::Status&)> packed;
  };

  // `lanes` is the session's, and null while it has none.
  LaneOutlet(Executor& executor, const std::shared_ptr<transport::Lanes>& lanes,
             const LocalPool& pool, Handlers handlers)
      : executor_(executor),
        lanes_(lanes),
        queue_(*pool.queue),
        staging_(pool.staging),
        handlers_(std::move(handlers)) {
    holder_->on_silent = handlers_.silent;
  }
  ~LaneOutlet() override;

  int64_t Room() override;
  void Send(const core::OutgoingChunk& chunk) override;
  void Recall(const core::Key& key, const absl::Status& why) override;

 private:
  class Task;

  // So that no lane waits for the loop.
  static constexpr double kLeastAhead = 2;

  // One that is with the lanes.
  struct Sent {
    core::OutgoingChunk chunk;
    std::shared_ptr<Gate> gate;  // Null once its pages have been read.
  };

  void SendFromSlot(const core::OutgoingChunk& chunk, uint64_t number);
  void Unpin(Sent& sent, const absl::Status& status);
  void AdaptToGpu();
  void OnEnded(uint64_t number, bool whole);

  Executor& executor_;
  const std::shared_ptr<transport::Lanes>& lanes_;
  DeviceQueue& queue_;
  Staging* const staging_;
  const Handlers handlers_;
  const std::shared_ptr<Slots::Holder> holder_ =
      std::make_shared<Slots::Holder>();
  std::map<uint64_t, Sent> sent_;
  size_t packing_ = 0;          // Of those, the ones that the GPU has.
  double ahead_ = kLeastAhead;  // Their limit, beyond one for each lane.
  uint64_t last_number_ = 0;
  std::optional<Executor::Bulk> bulk_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_LANE_OUTLET_H_
