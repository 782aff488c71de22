#include "agent/data/lane_outlet.h"

#include "agent/base/status.h"

namespace kvferry::data {
namespace {

plan::Slice NextPiece(const core::Task& task, int64_t from,
                      const DeviceQueue& queue) {
  return task.walk->Cut(from, task.slice.to, queue.sizes().piece);
}

}  // namespace

class LaneOutlet::Task final : public transport::Producer {
 public:
  // It packs through the gate, unless that has been done into a slot.
  Task(LaneOutlet& outlet, uint64_t number, core::OutgoingChunk chunk,
       std::shared_ptr<Gate> gate, Slots::SlotPtr slot)
      : executor_(outlet.executor_),
        outlet_(outlet.weak_from_this()),
        queue_(outlet.queue_),
        number_(number),
        chunk_(std::move(chunk)),
        gate_(std::move(gate)),
        slot_(std::move(slot)) {}

  ~Task() override {
    executor_.Post([weak = outlet_, number = number_, whole = whole_,
                    slot = std::move(slot_)]() mutable {
      slot.reset();
      if (const auto outlet = weak.lock()) outlet->OnEnded(number, whole);
    });
  }

  std::span<const std::byte> Next(std::byte* scratch) override {
    const core::Task& task = chunk_.task;
    if (!std::exchange(announced_, true)) {
      if (gate_ != nullptr && !gate_->Pass([] {})) return {};
      return Seal(task.slice, scratch, 0, /*digest=*/true);
    }
    whole_ = next_ == task.slice.to;
    if (whole_) return {};
    const plan::Slice piece = NextPiece(task, next_, queue_);
    const size_t bytes = task.walk->Bytes(piece);
    next_ = piece.to;
    if (slot_ != nullptr)
      return Seal(
          piece,
          slot_->data +
              std::exchange(offset_,
                            offset_ + Padded(core::kChunkHeaderBytes + bytes)),
          bytes, chunk_.verify);
    copies_.clear();
    task.walk->Pack(piece, task.pages(), scratch + core::kChunkHeaderBytes,
                    copies_);
    if (!gate_->Pass([&] { queue_.RunNow(copies_, kernels::Stores::kCached); }))
      return {};
    return Seal(piece, scratch, bytes, chunk_.verify);
  }

 private:
  std::span<const std::byte> Seal(const plan::Slice& slice, std::byte* message,
                                  uint32_t payload, bool digest) const {
    const std::span whole(message, core::kChunkHeaderBytes + payload);
    core::SealChunk({chunk_.header.id, slice}, digest, whole);
    std::memcpy(message + offsetof(transport::LaneHead, payload), &payload,
                sizeof payload);
    return whole;
  }

  Executor& executor_;
  const std::weak_ptr<LaneOutlet> outlet_;
  DeviceQueue& queue_;
  const uint64_t number_;
  const core::OutgoingChunk chunk_;
  const std::shared_ptr<Gate> gate_;
  Slots::SlotPtr slot_;
  bool announced_ = false;
  bool whole_ = false;
  int64_t next_ = chunk_.task.slice.from;
  size_t offset_ = 0;
  plan::Copies copies_;
};

LaneOutlet::~LaneOutlet() {
  holder_->on_silent = nullptr;
  for (auto& [number, sent] : sent_)
    Unpin(sent, Unavailable("the session has ended"));
}

int64_t LaneOutlet::Room() {
  if (lanes_ == nullptr || lanes_->count() == 0) return kUseLink;
  if (sent_.size() >= lanes_->count() + ahead_) return kWait;
  if (!queue_.host_accessible()) {
    const auto slots = staging_ != nullptr ? staging_->Pinned() : nullptr;
    if (slots == nullptr) return kUseLink;
    if (!slots->MayTake(*holder_) && holder_->held == 0) slots->OnLack();
    if (!slots->MayTake(*holder_)) return holder_->held > 0 ? kWait : kUseLink;
  }
  return PayloadOfSlot(queue_.sizes().slot, queue_.sizes().piece);
}

void LaneOutlet::Send(const core::OutgoingChunk& chunk) {
  if (!bulk_) bulk_.emplace(executor_);
  Sent& sent = sent_[++last_number_] = {chunk};
  if (!queue_.host_accessible()) return SendFromSlot(chunk, last_number_);
  sent.gate = std::make_shared<Gate>();
  lanes_->Send(
      std::make_unique<Task>(*this, last_number_, chunk, sent.gate, nullptr));
}

void LaneOutlet::SendFromSlot(const core::OutgoingChunk& chunk,
                              uint64_t number) {
  const core::Task& task = chunk.task;
  const Slots::SlotPtr slot = staging_->Pinned()->Take(holder_);
  plan::Copies copies;
  std::byte* next = slot->data;
  for (plan::Slice piece{.to = task.slice.from}; piece.to < task.slice.to;) {
    piece = NextPiece(task, piece.to, queue_);
    task.walk->Pack(piece, task.pages(), next + core::kChunkHeaderBytes,
                    copies);
    next += Padded(core::kChunkHeaderBytes + task.walk->Bytes(piece));
  }
  ++packing_;
  queue_.Submit(
      copies, {kernels::Stores::kCached, /*paced=*/true},
      [weak = weak_from_this(), lanes = std::weak_ptr(lanes_),
       packed = handlers_.packed, chunk, number,
       slot](const absl::Status& status) {
        if (const auto self = weak.lock()) {
          --self->packing_;
          auto ready =
              std::make_unique<Task>(*self, number, chunk, nullptr, slot);
          if (const auto open = lanes.lock(); open != nullptr && status.ok())
            open->Send(std::move(ready));
        }
        packed(chunk, status);
      });
}

void LaneOutlet::Recall(const core::Key& key, const absl::Status& why) {
  for (auto& [number, sent] : sent_) {
    if (sent.chunk.key == key) Unpin(sent, why);
  }
}

void LaneOutlet::Unpin(Sent& sent, const absl::Status& status) {
  if (sent.gate == nullptr) return;
  std::exchange(sent.gate, nullptr)->Close();
  executor_.Post([packed = handlers_.packed, chunk = sent.chunk, status] {
    packed(chunk, status);
  });
}

// Enough is packed ahead to cover a GPU's launches, and no more, since a short
// pull waits behind all of it.
void LaneOutlet::AdaptToGpu() {
  const size_t lanes = lanes_ != nullptr ? lanes_->count() : 0;
  if (packing_ == 0) {
    // By less than the task that has ended, so that the GPU still gets work.
    ahead_ = std::max(ahead_ - 0.5, kLeastAhead);
  } else if (sent_.size() >= lanes + ahead_ &&
             sent_.size() <= lanes + packing_) {
    ahead_ *= 2;  // The limit leaves this lane with nothing to send.
  }
}

void LaneOutlet::OnEnded(uint64_t number, bool whole) {
  AdaptToGpu();
  const auto entry = sent_.extract(number);
  // Of a lane that broke, the puller hears by itself, and fetches the rest
  // anew.
  Unpin(entry.mapped(), absl::OkStatus());
  if (sent_.empty()) bulk_.reset();
  handlers_.sent(whole ? entry.mapped().chunk.task.bytes : 0);
}

}  // namespace kvferry::data
