// What both halves of the way of lanes share.
#ifndef KVFERRY_AGENT_DATA_LANE_TASK_H_
#define KVFERRY_AGENT_DATA_LANE_TASK_H_

#include <mutex>

#include "agent/core/task.h"
#include "agent/core/wire.h"
#include "agent/transport/lanes.h"

namespace kvferry::data {

static_assert(sizeof(transport::LaneHead) == core::kChunkHeaderBytes);

// Lets a data thread touch a pool's pages, until the loop says no more. Closing
// waits at most for one piece, and never for a peer.
class Gate {
 public:
  template <typename Work>
  bool Pass(const Work& work) {
    const std::lock_guard lock(mutex_);
    if (open_) work();
    return open_;
  }

  // False if it was closed already.
  bool Close() {
    const std::lock_guard lock(mutex_);
    return std::exchange(open_, false);
  }

 private:
  std::mutex mutex_;
  bool open_ = true;
};

// A GPU's task lies in a slot as it travels: pieces, each with its head. Any
// four pieces in a row are longer than one may be, which bounds their number.
inline int64_t PayloadOfSlot(int64_t slot, int64_t piece) {
  constexpr int64_t kEach = 2 * core::kChunkHeaderBytes;  // With its padding.
  return (slot - 4 * kEach) * piece / (piece + 4 * kEach);
}

// So that each piece in a slot starts on a cache line.
inline size_t Padded(size_t bytes) { return (bytes + 63) / 64 * 64; }

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_LANE_TASK_H_
