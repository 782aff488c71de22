#include "agent/data/slot_outlet.h"

#include <utility>

namespace kvferry::data {

int64_t SlotOutlet::Room() {
  if (slots_->MayTake(*holder_))
    return slots_->slot_bytes() / (cached() ? 2 : 1);
  if (!std::exchange(waiting_, true)) {
    slots_->OnReturn([weak = weak_from_this()] {
      const auto self = weak.lock();
      if (self == nullptr) return;
      self->waiting_ = false;
      self->handlers_.room();
    });
  }
  if (holder_->held > 0) return kWait;
  slots_->OnLack();
  return may_stream_ ? kUseLink : kWait;
}

void SlotOutlet::Send(const core::OutgoingChunk& chunk) {
  Slots::SlotPtr slot = slots_->Take(holder_);
  std::byte* const payload = slot->data;
  queue_.PackSlot(
      chunk.task, payload,
      {cached() ? kernels::Stores::kCached : kernels::Stores::kStreaming,
       by_nic_},
      [weak = weak_from_this(), packed = handlers_.packed, chunk,
       slot = std::move(slot)](const absl::Status& status) {
        if (const auto self = weak.lock(); self != nullptr && status.ok()) {
          self->lent_[slot->index] = {slot, chunk.task.bytes};
          v1::Reply reply;
          reply.set_id(chunk.header.id);
          v1::Staged& staged = *reply.mutable_staged();
          staged.mutable_slot()->set_slots(self->slots_->id());
          staged.mutable_slot()->set_index(slot->index);
          staged.set_from(chunk.header.slice.from);
          staged.set_to(chunk.header.slice.to);
          staged.set_bytes(chunk.task.bytes);
          self->handlers_.tell(std::move(reply));
        }
        packed(chunk, status);
      });
}

int64_t SlotOutlet::OnRead(uint32_t index) {
  const auto lent = lent_.extract(index);
  return lent ? lent.mapped().second : 0;
}

}  // namespace kvferry::data
