// A free list of equal buffers, into which whole chunks are packed or land.
#ifndef KVFERRY_AGENT_DATA_SLOTS_H_
#define KVFERRY_AGENT_DATA_SLOTS_H_

#include <functional>
#include <memory>
#include <vector>

#include "agent/base/executor.h"
#include "agent/memory/sharing.h"
#include "agent/transport/ucx/nic_registration.h"

namespace kvferry::data {

// For the executor's thread, but for its constructor and Close.
class Slots : public std::enable_shared_from_this<Slots> {
 public:
  // One session's dealings with the list.
  struct Holder {
    // It has given back nothing for seconds, and others have no slot.
    std::function<void()> on_silent;
    int held = 0;
    int silent_ticks = 0;
  };

  struct Slot {
    uint32_t index;
    std::byte* data;
  };
  // It goes back to the list when it is dropped.
  using SlotPtr = std::shared_ptr<const Slot>;

  Slots(Executor& executor, uint32_t id, memory::Buffer buffer,
        size_t slot_bytes, std::shared_ptr<transport::NicRegistration> nics);

  uint32_t id() const { return id_; }
  size_t slot_bytes() const { return slot_bytes_; }
  size_t count() const { return owners_.size(); }
  const memory::Buffer& buffer() const { return buffer_; }
  transport::NicRegistration& nics() const { return *nics_; }

  // Only while it holds fewer than are free, so that some are left for others.
  bool MayTake(const Holder& holder) const {
    return holder.held < std::ssize(free_);
  }
  SlotPtr Take(const std::shared_ptr<Holder>& holder);

  // Calls back once, after the next slot has come back.
  void OnReturn(std::function<void()> callback) {
    waiters_.push_back(std::move(callback));
  }
  // Somebody can get no slot at all.
  void OnLack();

  // Frees the memory, once the executor has stopped.
  void Close();

  // The first of its invariants that does not hold, or null.
  const char* BrokenInvariant() const;

 private:
  void Return(uint32_t index);
  void Tick();

  Executor& executor_;
  const uint32_t id_;
  memory::Buffer buffer_;
  const size_t slot_bytes_;
  const std::shared_ptr<transport::NicRegistration> nics_;
  std::vector<uint32_t>
      free_;  // The last to come back goes first, while caches hold it.
  std::vector<std::shared_ptr<Holder>> owners_;
  std::vector<std::function<void()>> waiters_;
  std::optional<Executor::Bulk> bulk_;
  Executor::Timer ticker_;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_SLOTS_H_
