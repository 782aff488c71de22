#include "agent/data/landing.h"

#include "agent/data/split_into_gets.h"

namespace kvferry::data {

class Landing::Reader final : public SlotReader {
 public:
  explicit Reader(std::weak_ptr<Landing> landing)
      : landing_(std::move(landing)) {}

  Transport transport() const override { return Transport::kRdma; }

  void Read(size_t offset, size_t bytes, Lease lease, Landed landed) override {
    const auto landing = landing_.lock();
    if (landing == nullptr) return;
    landing->waiting_.push_back(
        {offset, bytes, std::move(lease), std::move(landed), alive_});
    landing->Pump();
  }

 private:
  const std::weak_ptr<Landing> landing_;
  const std::shared_ptr<const bool> alive_ = std::make_shared<bool>();
};

std::unique_ptr<SlotReader> Landing::NewReader() {
  return std::make_unique<Reader>(weak_from_this());
}

void Landing::Pump() {
  while (!waiting_.empty() &&
         (own_->MayTake(*holder_) || waiting_.front().reader.expired())) {
    Chunk chunk = std::move(waiting_.front());
    waiting_.pop_front();
    if (!chunk.reader.expired()) Start(std::move(chunk));
  }
  if (waiting_.empty() || std::exchange(awaits_slot_, true)) return;
  if (holder_->held == 0) own_->OnLack();
  own_->OnReturn([weak = weak_from_this()] {
    if (const auto self = weak.lock()) {
      self->awaits_slot_ = false;
      self->Pump();
    }
  });
}

void Landing::Start(Chunk chunk) {
  const Slots::SlotPtr slot = own_->Take(holder_);
  // UCX lands the shortest gets by memcpy, which cannot write GPU memory.
  const size_t bytes = std::max<size_t>(chunk.bytes, kMinGetBytes);
  const size_t parts = (bytes - 1) / kMaxGetBytes + 1;
  std::vector<transport::Get> gets;
  for (size_t part = 0; part < parts; ++part) {
    const size_t begin = bytes * part / parts;
    gets.push_back({address_ + chunk.offset + begin, slot->data + begin,
                    bytes * (part + 1) / parts - begin});
  }
  const auto wanted = [reader = chunk.reader] { return !reader.expired(); };
  getter_->Read(
      keys_, **own_->nics().For(getter_->context()), std::move(gets), wanted,
      [slot, chunk = std::move(chunk),
       landing = own_->nics().AddReader()](const absl::Status& status) mutable {
        chunk.lease.reset();
        if (status.ok() && !chunk.reader.expired())
          chunk.landed(slot->data, slot);
      });
}

}  // namespace kvferry::data
