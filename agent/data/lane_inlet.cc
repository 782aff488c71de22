#include "agent/data/lane_inlet.h"

#include "agent/base/status.h"

namespace kvferry::data {

// What a task's two threads share. All but the gate is constant, or the
// executor's.
struct LaneInlet::Receipt {
  Receipt(LaneInlet& inlet, uint64_t id, core::Task task, Done done)
      : executor(inlet.executor_),
        queue(inlet.queue_),
        slots(queue.host_accessible() ? nullptr : inlet.staging_->Pinned()),
        holder(inlet.holder_),
        digests(inlet.digests_),
        id(id),
        task(std::move(task)),
        done(std::move(done)) {}

  void End(const absl::Status& status) {
    if (!gate.Close()) return;
    executor.Post(
        [ended = std::exchange(done, nullptr), status] { ended(status); });
  }

  Executor& executor;
  DeviceQueue& queue;
  const std::shared_ptr<Slots> slots;  // Only for a GPU.
  const std::shared_ptr<Slots::Holder> holder;
  const bool digests;
  const uint64_t id;
  const core::Task task;
  Done done;
  Gate gate;
  const Executor::Bulk bulk{executor};
};

class LaneInlet::Task final : public transport::Consumer {
 public:
  Task(std::shared_ptr<Receipt> receipt, Slots::SlotPtr slot)
      : receipt_(std::move(receipt)), slot_(std::move(slot)) {}

  ~Task() override {
    if (!ended_) status_.Update(Unavailable("a lane broke"));
    // The source's reply says why it cut the task short, and so does a recall.
    const bool whole = next_ == receipt_->task.slice.to;
    Executor& executor = receipt_->executor;
    executor.Post([receipt = std::move(receipt_), slot = std::move(slot_),
                   copies = std::move(copies_), status = status_, whole] {
      if (!status.ok()) return receipt->End(status);
      if (!whole)
        return receipt->End(
            absl::AbortedError("the offer has ended; ask for a new one"));
      if (slot == nullptr) return receipt->End(status);
      if (!receipt->gate.Close()) return;
      receipt->queue.Submit(copies, {StoresFor(receipt->task), /*paced=*/true},
                            [receipt, slot](const absl::Status& written) {
                              std::exchange(receipt->done, nullptr)(written);
                            });
    });
  }

  std::byte* Room(const transport::LaneHead& head,
                  std::byte* scratch) override {
    if (slot_ == nullptr || !status_.ok()) return scratch;
    const size_t bytes = Padded(sizeof head + head.payload);
    if (offset_ + bytes <= receipt_->slots->slot_bytes())
      return slot_->data + std::exchange(offset_, offset_ + bytes);
    status_ = absl::DataLossError("a task is larger than any slot");
    return scratch;
  }

  void Take(std::span<const std::byte> message) override {
    const core::Chunk chunk = *core::Chunk::Parse(message);
    if (status_.ok()) status_ = Check(chunk);
    if (!status_.ok()) return;
    const core::Task& task = receipt_->task;
    next_ = chunk.header.slice.to;
    task.walk->Unpack(chunk.header.slice, chunk.payload.data(), task.pages(),
                      copies_);
    if (slot_ != nullptr) return;
    receipt_->gate.Pass(
        [&] { receipt_->queue.RunNow(copies_, StoresFor(task)); });
    copies_.clear();
  }

  void End() override { ended_ = true; }

 private:
  absl::Status Check(const core::Chunk& chunk) const {
    const core::Task& task = receipt_->task;
    const plan::Slice& piece = chunk.header.slice;
    if (chunk.header.id != receipt_->id || piece.from != next_ ||
        piece.to <= piece.from || piece.to > task.slice.to ||
        task.walk->Bytes(piece) != chunk.payload.size()) {
      return absl::DataLossError(
          "a chunk does not fit its place in the transfer");
    }
    return receipt_->digests ? core::CheckDigest(chunk) : absl::OkStatus();
  }

  std::shared_ptr<Receipt> receipt_;
  Slots::SlotPtr slot_;
  int64_t next_ = receipt_->task.slice.from;
  size_t offset_ = 0;
  plan::Copies copies_;
  absl::Status status_;
  bool ended_ = false;
};

void LaneInlet::Receive(uint64_t id, const core::Task& task,
                        const transport::Lanes::Handlers::Then& then,
                        Done done) {
  receipts_.remove_if([](const auto& receipt) { return receipt.expired(); });
  const auto receipt =
      std::make_shared<Receipt>(*this, id, task, std::move(done));
  receipts_.push_back(receipt);
  Start(receipt, then);
}

void LaneInlet::Start(const std::shared_ptr<Receipt>& receipt,
                      const transport::Lanes::Handlers::Then& then) {
  Slots* const slots = receipt->slots.get();
  if (!receipt->done) return then(nullptr);
  if (slots == nullptr || slots->MayTake(*receipt->holder)) {
    return then(std::make_unique<Task>(
        receipt, slots != nullptr ? slots->Take(receipt->holder) : nullptr));
  }
  if (receipt->holder->held == 0) slots->OnLack();
  slots->OnReturn([receipt, then] { Start(receipt, then); });
}

void LaneInlet::Recall() {
  for (const auto& weak : std::exchange(receipts_, {})) {
    if (const auto receipt = weak.lock())
      receipt->End(Unavailable("the task was recalled"));
  }
}

}  // namespace kvferry::data
