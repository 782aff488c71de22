#include "agent/data/slots.h"

#include <set>

namespace kvferry::data {
namespace {

// Seconds. They are counted one by one, so that a pause of this process is not
// blamed on a holder.
constexpr int kSilentTicks = 4;

}  // namespace

Slots::Slots(Executor& executor, uint32_t id, memory::Buffer buffer,
             size_t slot_bytes,
             std::shared_ptr<transport::NicRegistration> nics)
    : executor_(executor),
      id_(id),
      buffer_(std::move(buffer)),
      slot_bytes_(slot_bytes),
      nics_(std::move(nics)),
      owners_(buffer_.bytes.size() / slot_bytes),
      ticker_(executor, [this] { Tick(); }) {
  for (size_t index = count(); index-- > 0;) free_.push_back(index);
}

Slots::SlotPtr Slots::Take(const std::shared_ptr<Holder>& holder) {
  const uint32_t index = free_.back();
  free_.pop_back();
  owners_[index] = holder;
  ++holder->held;
  if (!bulk_) bulk_.emplace(executor_);
  return {new Slot{index, &buffer_.bytes[index * slot_bytes_]},
          [self = shared_from_this()](const Slot* slot) {
            self->Return(slot->index);
            delete slot;
          }};
}

void Slots::Return(uint32_t index) {
  const std::shared_ptr<Holder> holder = std::exchange(owners_[index], nullptr);
  --holder->held;
  holder->silent_ticks = 0;
  free_.push_back(index);
  if (free_.size() == count()) bulk_.reset();
  for (auto& waiter : std::exchange(waiters_, {}))
    executor_.Post(std::move(waiter));
}

void Slots::OnLack() {
  if (!ticker_.set()) ticker_.SetAfter(std::chrono::seconds(1));
}

void Slots::Tick() {
  std::set<const Holder*> seen;
  for (const auto& holder : std::vector(owners_)) {
    if (holder == nullptr || !seen.insert(holder.get()).second) continue;
    if (++holder->silent_ticks >= kSilentTicks && holder->on_silent)
      std::exchange(holder->on_silent, nullptr)();
  }
  if (free_.empty() && std::ranges::any_of(owners_, [](const auto& holder) {
        return holder->on_silent != nullptr;
      }))
    OnLack();
}

void Slots::Close() {
  ticker_.Cancel();
  waiters_.clear();
  nics_->Close();
  buffer_.owner.reset();
}

const char* Slots::BrokenInvariant() const {
  for (uint32_t index = 0; index < count(); ++index) {
    const auto& owner = owners_[index];
    if (std::ranges::count(free_, index) != (owner == nullptr))
      return "every slot has one owner, or is free";
    if (owner != nullptr && std::ranges::count(owners_, owner) != owner->held)
      return "a holder counts its slots";
  }
  return nullptr;
}

}  // namespace kvferry::data
