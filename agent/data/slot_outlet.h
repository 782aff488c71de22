// The source's half of staging: it packs chunks into slots, and tells the
// puller.
#ifndef KVFERRY_AGENT_DATA_SLOT_OUTLET_H_
#define KVFERRY_AGENT_DATA_SLOT_OUTLET_H_

#include <map>

#include "agent/core/source.h"
#include "agent/data/device_queue.h"
#include "agent/data/slots.h"

namespace kvferry::data {

// For one session and one list of slots, on the executor's thread. The puller's
// slots come back when it goes.
class SlotOutlet final : public core::Outlet,
                         public std::enable_shared_from_this<SlotOutlet> {
 public:
  struct Handlers {
    std::function<void(v1::Reply)> tell;
    std::function<void()> room;    // Room may have another answer.
    std::function<void()> silent;  // See Slots::Holder.
    // It runs even once the outlet is gone.
    std::function<void(const core::OutgoingChunk&, const absl::Status&)> packed;
  };

  // With `may_stream`, chunks use the link while the puller can get no slot.
  SlotOutlet(std::shared_ptr<Slots> slots, DeviceQueue& queue, bool by_nic,
             bool may_stream, Handlers handlers)
      : slots_(std::move(slots)),
        queue_(queue),
        by_nic_(by_nic),
        may_stream_(may_stream),
        handlers_(std::move(handlers)) {
    holder_->on_silent = handlers_.silent;
  }
  ~SlotOutlet() override { holder_->on_silent = nullptr; }

  const DeviceQueue& queue() const { return queue_; }

  int64_t Room() override;
  void Send(const core::OutgoingChunk& chunk) override;

  // Gives the bytes that the slot had, or 0 if it was not the puller's.
  int64_t OnRead(uint32_t index);

 private:
  // A chunk then reaches the puller through the cache, where those in flight
  // fit if they are half a slot each. Across caches, it is quicker to bypass
  // them than to take each line back from the last reader.
  bool cached() const { return !by_nic_ && queue_.sizes().one_cache; }

  const std::shared_ptr<Slots> slots_;
  DeviceQueue& queue_;
  const bool by_nic_;
  const bool may_stream_;
  const Handlers handlers_;
  const std::shared_ptr<Slots::Holder> holder_ =
      std::make_shared<Slots::Holder>();
  std::map<uint32_t, std::pair<Slots::SlotPtr, int64_t>> lent_;
  bool waiting_ = false;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_SLOT_OUTLET_H_
