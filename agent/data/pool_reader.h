// How one pull reads one source's memory: its pool in place, or its slots.
#ifndef KVFERRY_AGENT_DATA_POOL_READER_H_
#define KVFERRY_AGENT_DATA_POOL_READER_H_

#include <functional>
#include <memory>
#include <string>

#include "agent/base/transports.h"
#include "agent/core/task.h"
#include "agent/data/task_queue.h"

namespace kvferry::data {

// Says that something is slower than it could be.
using Warn = std::function<void(const std::string&)>;

// For the executor's thread. Its tasks keep what they read from.
class PoolReader {
 public:
  virtual ~PoolReader() = default;

  virtual Transport transport() const = 0;
  virtual bool joint() const { return false; }  // As in core::Reach.

  // True if the task has ended on return. Otherwise `done` follows.
  virtual bool Read(const core::Task& task, Done done) = 0;

  // The tasks of the pull with this order may end with their copies undone.
  virtual void Stop(uint64_t order) = 0;
};

// For the executor's thread.
class SlotReader {
 public:
  // Gives the source's slot back when it is dropped.
  using Lease = std::shared_ptr<const void>;
  // Where the destination's device finds the bytes, for as long as `kept` is.
  using Landed = std::function<void(const std::byte* payload,
                                    std::shared_ptr<const void> kept)>;

  virtual ~SlotReader() = default;
  virtual Transport transport() const = 0;
  // The bytes lie within the slots. `landed` may run before this returns. It
  // does not where the link breaks, or once the reader is gone.
  virtual void Read(size_t offset, size_t bytes, Lease lease,
                    Landed landed) = 0;
};

}  // namespace kvferry::data

#endif  // KVFERRY_AGENT_DATA_POOL_READER_H_
